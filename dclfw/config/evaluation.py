"""From a request to the settings of ``evaluate``."""

import dataclasses

from dclfw.base.errors import UserError, check_choice
from dclfw.base.type_hints import parameters_of
from dclfw.config.given import Given, Layer
from dclfw.config.merge import Config, merge, resolve
from dclfw.config.objects import schema
from dclfw.config.objects.specs import built
from dclfw.config.processes import devices_per_node, started_processes
from dclfw.config.recipes import find_config, read_layers, recipes
from dclfw.config.request import Request
from dclfw.evaluation.settings import Settings


def evaluation_settings(request: Request) -> Settings:
    """Merge the protocols and then the overrides, and check every key."""
    layers = [layer for name in request.configs for layer in _protocol_layers(name)]
    layers += [Layer({key: value}, is_users=True) for key, value in request.overrides]
    merged: Config = {}
    for layer in layers:
        merge(merged, layer.settings)
    config = resolve(merged)
    config.pop("vars", None)
    config.pop("format", None)

    parameters = parameters_of(Settings)
    schema.check_keys(config, parameters, "", "evaluate")
    check_choice("--task", config.get("task", "linear"), ("linear", "knn", "cluster", "finetune", "detection"))
    check_choice("--split", config.get("split") or "val", ("val", "test"))
    arguments: Config = {}
    for key, value in config.items():
        hint = parameters[key].annotation
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):  # a section
            arguments[key] = hint(**built(schema.arguments(value or {}, hint, key)))
        else:
            arguments[key] = schema.checked(value, hint, key)
    settings = Settings(**arguments)
    if settings.task == "detection":
        _fit_step_to_devices(settings, Given(layers, merged))
    return settings


def _fit_step_to_devices(settings: Settings, given: Given) -> None:
    """Choose the devices and their batch, where the user has not, so that a step has its images on any node."""
    hardware = settings.trainer
    step = settings.detection.images_per_step
    per_node = devices_per_node(hardware.accelerator, hardware.devices)
    if "trainer.devices" not in given and started_processes() is None:
        at_once = (settings.data.batch_size or 1) * hardware.num_nodes
        fitting = [count for count in range(1, per_node + 1) if step and step % (count * at_once) == 0]
        if step is None or (fitting and per_node not in fitting):
            per_node = hardware.devices = max(fitting, default=1)
    if step and settings.data.batch_size is None:
        per_device, rest = divmod(step, per_node * hardware.num_nodes)
        if not rest and per_device % 2:  # which the usual two images on each device do not add up to
            settings.data.batch_size = 1


def _protocol_layers(name: str) -> list[Layer]:
    path = find_config(name)
    if path == recipes()["cpu"]:  # which shrinks pre-training, so here its counterpart is meant
        path = recipes()["detection/cpu"]
    layers = read_layers(path)
    if any("model" in layer.settings for layer in layers):
        raise UserError(
            f"--config {name} is a recipe for `dclfw fit`. evaluate takes the model as MODEL, and needs no config."
        )
    return layers
