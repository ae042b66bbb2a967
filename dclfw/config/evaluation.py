"""From a request to the settings of ``evaluate``."""

import dataclasses

import jsonargparse

from dclfw.base.errors import UserError, check_choice
from dclfw.base.type_hints import parameters_of
from dclfw.config import schema
from dclfw.config.experiment import user_mistakes
from dclfw.config.merge import Config, merge, resolve
from dclfw.config.recipes import find_config, read_layers, recipes
from dclfw.config.request import Request
from dclfw.evaluation.settings import Settings


def evaluation_settings(request: Request) -> Settings:
    """Merge the protocols and then the overrides, and check every key."""
    merged: Config = {}
    for layer in (
        *(layer for name in request.configs for layer in _layers(name)),
        *(dict([o]) for o in request.overrides),
    ):
        merge(merged, layer)
    config = resolve(merged)
    config.pop("vars", None)
    config.pop("format", None)
    sections = parameters_of(Settings)
    schema.check_keys(config, sections, "", "evaluate")
    check_choice("--task", config.get("task", "linear"), ("linear", "knn", "detection"))
    check_choice("--split", config.get("split") or "val", ("val", "test"))
    for key, value in config.items():
        hint = sections[key].annotation
        is_section = isinstance(hint, type) and dataclasses.is_dataclass(hint)
        config[key] = schema.arguments(value or {}, hint, key) if is_section else schema.checked(value, hint, key)
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Settings)
    with user_mistakes():
        return Settings(**vars(parser.instantiate(parser.parse_object(config))))


def _layers(name: str) -> list[Config]:
    path = find_config(name)
    # The overlay of that name shrinks pre-training. Here its counterpart is meant.
    layers = read_layers(recipes()["detection/cpu"] if path == recipes()["cpu"] else path)
    if any("model" in layer for layer in layers):
        raise UserError(
            f"--config {name} is a recipe for `dclfw fit`. evaluate takes the model as MODEL, and needs no config."
        )
    return layers
