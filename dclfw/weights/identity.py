"""The part of a cached entry's name that stands for the frozen model that computed it."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from types import CodeType

import torch
from torch import nn

from dclfw.core.user_code import code_of, functions_of, users_classes, with_inner_code
from dclfw.encoders.base import Encoder
from dclfw.storage.cache import digest
from dclfw.weights.load import fingerprint_of


def identity_of_encoder(encoder: Encoder) -> str:
    """Return a digest of all that an encoder's features depend on: its weights, its layers, and the user's code."""
    layers = list(encoder.modules())
    classes = users_classes(layers)
    modules = [cls.__module__ for cls in classes if cls.__module__ != "__main__"]
    source = repr(sorted(code_of(modules, layers).items()))
    return digest([fingerprint_of(encoder), *map(_settings_of, layers), source, *_compiled(classes)])[:16]


def in_full_precision(device: torch.device | str) -> AbstractContextManager[object]:
    """Return a context in which a caller's mixed precision, which no entry's name tells of, does not apply."""
    kind = torch.device(device).type
    return torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()


def _settings_of(layer: nn.Module) -> str:
    """Return a layer's class and its plain attributes, such as a stride or an activation function."""
    plain = {
        name: value
        for name, value in vars(layer).items()
        if not name.startswith("_") and (isinstance(value, str | int | float | tuple | list) or callable(value))
    }
    described = json.dumps(plain, default=lambda item: getattr(item, "__name__", type(item).__name__), skipkeys=True)
    return f"{type(layer).__name__} {described}"


def _compiled(classes: list[type]) -> Iterator[str | bytes]:
    """Yield the classes' compiled code. It is all there is of a class from a prompt, or from a file since edited."""
    for cls in classes:
        for function in functions_of(cls):
            for code in with_inner_code(function.__code__):
                yield code.co_code
                yield repr([code.co_names, *(item for item in code.co_consts if not isinstance(item, CodeType))])
