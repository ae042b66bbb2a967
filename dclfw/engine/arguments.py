"""The arguments that several commands share: a MODEL, and the images."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dclfw.base.type_hints import parameters_of
from dclfw.config.registry import load_plugins
from dclfw.config.request import Request
from dclfw.data.layouts.image_set import Folder
from dclfw.datamodules.base import DenseDataModule
from dclfw.datamodules.dataset import DatasetData
from dclfw.weights.load import Loaded, Model, load_encoder


def model_loader(model: Model, request: Request) -> Callable[[], Loaded]:
    """Take the overrides that say how to read MODEL, and return the function that reads it."""
    load_plugins(request.plugins)
    options = {"arch": (Any, None), "checkpoint": (str, "last"), "teacher": (bool, False)}
    return partial(load_encoder, model, **{key: request.take(key, *option) for key, option in options.items()})


def live_data(request: Request) -> DenseDataModule | None:
    """Take a live datamodule from the overrides, or make one of a live Dataset."""
    if (dataset := request.take("data.dataset", Any)) is not None:
        ignore_index = dict(request.overrides).get("data.ignore_index", 255)
        return DatasetData(dataset, request.take("data.val_dataset", Any), ignore_index)
    return None if isinstance(dict(request.overrides).get("data"), dict) else request.take("data", DenseDataModule)


def folder_of(request: Request) -> Folder:
    """Take the overrides that say where a folder's images are, and how they are read."""
    own = parameters_of(Folder).items()
    given = {key: request.take(f"data.{key}", field.annotation, field.default) for key, field in own}
    for key in [key for key, _ in request.overrides if key.startswith("data.maps.")]:
        given["maps"] = {**(given["maps"] or {}), key.removeprefix("data.maps."): request.take(key, str)}
    return Folder(**given)
