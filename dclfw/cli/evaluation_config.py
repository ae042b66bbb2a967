"""From the command line of ``evaluate`` to its settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jsonargparse

from dclfw.cli import schema
from dclfw.cli.experiment import dump, user_mistakes
from dclfw.cli.flags import parse_flags
from dclfw.cli.merge import Config, merge, resolve
from dclfw.cli.recipes import find_config, read_layers, recipes
from dclfw.errors import UserError, check_choice
from dclfw.evaluation.settings import Settings

_SWITCHES = ("--teacher", "--json", "--print_config")
_OF_THE_MODEL = ("arch", "checkpoint")


class Evaluation(NamedTuple):
    model: str
    model_options: dict[str, Any]
    settings: Settings
    run_dir: str | None
    json: bool


def parse_evaluation(args: Sequence[str]) -> Evaluation:
    """Merge the configs and then the flags. Exits after answering --print_config."""
    models, rest = _split_off_models([arg for arg in args if arg not in _SWITCHES])
    flags = parse_flags(rest)
    if unknown := [*flags.switches, *(["plugins"] if flags.plugins else [])]:
        raise UserError(f"evaluate does not take --{unknown[0]} in this form. See `dclfw evaluate --help`.")
    merged: Config = {}
    for layer in (*(layer for name in flags.configs for layer in _layers(name)), *map(_single, flags.overrides)):
        merge(merged, layer, lambda key, name: ())
    config = resolve(merged)
    config.pop("vars", None)
    sections = {field.name: field.type for field in dataclasses.fields(Settings)}
    schema.check_keys(config, (*sections, *_OF_THE_MODEL, "run_dir"), "", "evaluate")
    options = {key: config.pop(key) for key in _OF_THE_MODEL if key in config} | {"teacher": "--teacher" in args}
    run_dir = config.pop("run_dir", None)
    check_choice("--task", config.get("task", "linear"), ("linear", "knn", "detection"))
    check_choice("--split", config.get("split") or "val", ("val", "test"))
    for key, cls in sections.items():
        if key in config and isinstance(cls, type) and dataclasses.is_dataclass(cls):
            config[key] = schema.arguments(config[key] or {}, cls, key)

    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Settings)
    with user_mistakes():
        settings = Settings(**vars(parser.instantiate(parser.parse_object(config))))
    if "--print_config" in args:
        print(as_yaml(settings), end="")
        raise SystemExit(0)
    if len(models) != 1:
        given = f", not {' and '.join(models)}" if models else ""
        raise UserError(f"evaluate takes one MODEL{given}: a run directory, a checkpoint, an export or a timm name.")
    return Evaluation(models[0], options, settings, run_dir and str(run_dir), "--json" in args)


def as_yaml(settings: Settings) -> str:
    """A config that gives these settings again."""
    return dump(dataclasses.asdict(settings))


def _single(override: tuple[str, Any]) -> Config:
    return dict([override])


def _split_off_models(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words that are neither a flag nor a flag's value, and the others."""
    models: list[str] = []
    rest: list[str] = []
    is_value = False
    for arg in args:
        is_flag = arg.startswith("--") or arg == "-c"
        (rest if is_flag or is_value else models).append(arg)
        is_value = is_flag and "=" not in arg
    return models, rest


def _layers(name: str) -> list[Config]:
    path = find_config(name)
    # The overlay of that name shrinks pre-training. Here its counterpart is meant.
    layers = read_layers(recipes()["detection/cpu"] if path == recipes()["cpu"] else path)
    if any("model" in layer for layer in layers):
        raise UserError(
            f"--config {name} is a recipe for `dclfw fit`. evaluate takes the model as MODEL, and needs no config."
        )
    return layers
