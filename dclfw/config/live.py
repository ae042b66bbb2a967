"""Python objects among a config's values, and what ``config.yaml`` can record of them."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dclfw.base.type_hints import parameters_of
from dclfw.core.component import Component, class_path

MARK = "<live "
_MOST_VALUES = 1024  # of a list or tensor that is written out


class Live:
    """An object that is used as it is. Copies of a config share it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: object) -> "Live":
        return self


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
    return value if value is None or isinstance(value, bool | int | float | str | Live) else Live(value)


def places(config: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Live]]:
    """Yield each live object of ``config`` with the keys and indices that lead to it."""
    if isinstance(config, Live):
        yield path, config
    elif isinstance(config, dict | list):
        for key, child in config.items() if isinstance(config, dict) else enumerate(config):
            yield from places(child, (*path, key))


def put(target: Any, config: Any, convert: Callable[[Live], Any]) -> Any:
    """Set ``convert(live)`` in ``target`` at each place where ``config`` has a live object. Return ``target``."""
    for (*parents, last), found in list(places(config)):
        node = target
        for key in parents:
            node = node[key]
        node[last] = convert(found)
    return target


def unwrapped(value: Any) -> Any:
    """Undo :func:`wrapped`."""
    if isinstance(value, dict):
        return {key: unwrapped(item) for key, item in value.items()}
    return [*map(unwrapped, value)] if isinstance(value, list) else value.value if isinstance(value, Live) else value


def record(found: Live) -> Any:
    """Describe a live object for ``config.yaml``. What cannot be written there gets a text that starts with MARK."""
    value = found.value
    if isinstance(value, Tensor | np.ndarray):
        if (
            isinstance(value, Tensor)
            and value.numel() <= _MOST_VALUES
            and value.dtype in (torch.bool, torch.int64, torch.float32)
        ):
            return value.to_dense().tolist()
        digest = hashlib.sha256()
        for row in value.detach().cpu().to_dense() if isinstance(value, Tensor) else np.atleast_1d(value):
            digest.update((row.double().numpy() if isinstance(row, Tensor) else row).tobytes())  # a row at a time
        return f"{MARK}{type(value).__name__} of shape {tuple(value.shape)}, {digest.hexdigest()[:12]}>"
    if not isinstance(value, Component):
        return f"{MARK}{getattr(value, '__name__', type(value).__name__)}>"
    defaults = {name: p.default for name, p in parameters_of(type(value)).items() if p.default is not p.empty}
    arguments = wrapped({**defaults, **value.arguments()})
    home = sys.modules.get(type(value).__module__)
    importable = type(value).__module__ != "__main__" and getattr(home, type(value).__name__, None) is type(value)
    name = class_path(type(value)) if importable else f"{MARK}{type(value).__name__}>"
    return {"class_path": name, "init_args": put(arguments, arguments, record)}


def unrecorded(node: Any, key: str = "") -> dict[str, str]:
    """Return what a recorded config holds only the name of, by key."""
    if isinstance(node, dict | list):
        children = node.items() if isinstance(node, dict) else (("", child) for child in node)
        found = (
            unrecorded(child, key if name in ("", "init_args", "class_path") else f"{key}.{name}")
            for name, child in children
        )
        return {path: what for part in found for path, what in part.items()}
    return {key[1:]: node[len(MARK) : -1]} if isinstance(node, str) and node.startswith(MARK) else {}
