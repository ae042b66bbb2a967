"""From a request to the settings of ``evaluate``."""

import dataclasses

from dclfw.base.errors import UserError, check_choice
from dclfw.base.type_hints import parameters_of
from dclfw.config.merge import Config, merge, resolve
from dclfw.config.objects import schema
from dclfw.config.objects.specs import built
from dclfw.config.recipes import find_config, read_layers, recipes
from dclfw.config.request import Request
from dclfw.evaluation.settings import Settings


def evaluation_settings(request: Request) -> Settings:
    """Merge the protocols and then the overrides, and check every key."""
    merged: Config = {}
    for name in request.configs:
        for layer in _protocol_layers(name):
            merge(merged, layer)
    for key, value in request.overrides:
        merge(merged, {key: value})
    config = resolve(merged)
    config.pop("vars", None)
    config.pop("format", None)

    parameters = parameters_of(Settings)
    schema.check_keys(config, parameters, "", "evaluate")
    check_choice("--task", config.get("task", "linear"), ("linear", "knn", "detection"))
    check_choice("--split", config.get("split") or "val", ("val", "test"))
    arguments: Config = {}
    for key, value in config.items():
        hint = parameters[key].annotation
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):  # a section
            arguments[key] = hint(**built(schema.arguments(value or {}, hint, key)))
        else:
            arguments[key] = schema.checked(value, hint, key)
    return Settings(**arguments)


def _protocol_layers(name: str) -> list[Config]:
    path = find_config(name)
    if path == recipes()["cpu"]:  # which shrinks pre-training, so here its counterpart is meant
        path = recipes()["detection/cpu"]
    layers = read_layers(path)
    if any("model" in layer for layer in layers):
        raise UserError(
            f"--config {name} is a recipe for `dclfw fit`. evaluate takes the model as MODEL, and needs no config."
        )
    return layers
