"""Python objects among a config's values, and what ``config.yaml`` can record of them."""

import copy
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dclfw.base.type_hints import StandIn, fits, parameters_of
from dclfw.core.component import Component, class_path

MARK = "<live "
_MOST_VALUES = 1024  # of a list or tensor that is written out
_READ_BACK_AS_THEY_WERE = (torch.bool, torch.int64, torch.float32)
_DIGEST_LENGTH = 12


class Live(StandIn):
    """An object that is used as it is. Copies of a config share it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: object) -> "Live":
        return self

    def fits(self, hint: Any) -> bool:
        return fits(self.value, hint)


class Spelled(Live):
    """An object that a config gives by a plain ``spelling``, as it gives a tensor by a list or a function by a name."""

    def __init__(self, value: Any, spelling: Any) -> None:
        super().__init__(value)
        self.spelling = spelling

    def fits(self, hint: Any) -> bool:
        return fits(self.value, hint, exact=True)


def wrapped(value: Any) -> Any:
    """Return ``value`` as YAML could hold it, with a :class:`Live` for each object in it that YAML could not."""
    if isinstance(value, os.PathLike):
        return os.fspath(value).replace("${", r"\${")
    if isinstance(value, np.generic) or (isinstance(value, Tensor) and value.dim() == 0):
        return value.item()
    if type(value) in (list, tuple, range) and len(value) <= _MOST_VALUES:
        return [wrapped(item) for item in value]
    if type(value) is dict:
        return {key: wrapped(item) for key, item in value.items()}
    if value is None or isinstance(value, bool | int | float | str | Live):
        return value
    return Live(value)


def unwrapped(value: Any) -> Any:
    """Return ``value`` with each :class:`Live` in it replaced by its object."""
    if isinstance(value, Live):
        return value.value
    if isinstance(value, dict):
        return {key: unwrapped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unwrapped(item) for item in value]
    return value


def places(config: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Live]]:
    """Yield each live object of ``config`` with the keys and indices that lead to it."""
    if isinstance(config, Live):
        yield path, config
    elif isinstance(config, dict):
        for key, child in config.items():
            yield from places(child, (*path, key))
    elif isinstance(config, list):
        for index, child in enumerate(config):
            yield from places(child, (*path, index))


def put(target: Any, config: Any, convert: Callable[[Live], Any]) -> Any:
    """Set ``convert(live)`` in ``target`` at each place where ``config`` has a live object. Return ``target``."""
    for (*parents, last), live in list(places(config)):
        node = target
        for key in parents:
            node = node[key]
        node[last] = convert(live)
    return target


def record(live: Live) -> Any:
    """Describe a live object for ``config.yaml``. What cannot be written there gets a text that starts with MARK."""
    if isinstance(live, Spelled):
        spelling = {"value": copy.deepcopy(live.spelling)}
        return put(spelling, spelling, record)["value"]
    value = live.value
    if isinstance(value, Tensor | np.ndarray):
        return _record_array(value)
    if isinstance(value, Component):
        return _record_component(value)
    name = getattr(value, "__name__", type(value).__name__)  # a function has a name of its own
    return f"{MARK}{name}>"


def unrecorded(node: Any, key: str = "") -> dict[str, str]:
    """Return the names of the objects that a recorded config could not hold, by their keys."""
    if isinstance(node, str) and node.startswith(MARK):
        return {key.removeprefix("."): node.removeprefix(MARK).removesuffix(">")}
    names = {}
    if isinstance(node, list):
        for child in node:
            names.update(unrecorded(child, key))
    elif isinstance(node, dict):
        for name, child in node.items():
            child_key = key if name in ("init_args", "class_path") else f"{key}.{name}"
            names.update(unrecorded(child, child_key))
    return names


def _record_array(array: Tensor | np.ndarray) -> Any:
    """Return a small tensor as a list, and any other array as its shape and a digest."""
    digest = hashlib.sha256()
    if isinstance(array, np.ndarray):
        for row in np.atleast_1d(array):
            digest.update(row.tobytes())
    elif array.numel() <= _MOST_VALUES and array.dtype in _READ_BACK_AS_THEY_WERE:
        return array.to_dense().tolist()
    else:
        for row in array.detach().cpu().to_dense():  # a row at a time, as all of it in float64 may be large
            digest.update(row.double().numpy().tobytes())
    return f"{MARK}{type(array).__name__} of shape {tuple(array.shape)}, {digest.hexdigest()[:_DIGEST_LENGTH]}>"


def _record_component(component: Component) -> dict[str, Any]:
    cls = type(component)
    parameters = parameters_of(cls).values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    arguments = wrapped({**defaults, **component.arguments()})
    module = sys.modules.get(cls.__module__)
    is_importable = cls.__module__ != "__main__" and getattr(module, cls.__name__, None) is cls
    name = class_path(cls) if is_importable else f"{MARK}{cls.__name__}>"
    return {"class_path": name, "init_args": put(arguments, arguments, record)}
