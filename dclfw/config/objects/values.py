"""Turning text and plain YAML into the Python values that they spell."""

import dataclasses
import math
import re
from collections import OrderedDict, deque
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
import torch

from dclfw.base.errors import UserError
from dclfw.config import live
from dclfw.config.recipes import parse_yaml

_WORDS = {
    "null": None,
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
    ".inf": math.inf,
    "+.inf": math.inf,
    "-.inf": -math.inf,
}
_WHOLE_NUMBER = re.compile(r"[+-]?\d+(_\d+)*")
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d+)?")
_DURATION = re.compile(r"(?:(?P<days>-?\d+) days?, )?(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+(?:\.\d+)?)")

_MADE_FROM_TEXT = (PurePath, torch.device, complex, Decimal, UUID)
_MADE_FROM_ITEMS = (set, frozenset, deque, OrderedDict)
CONVERTIBLE = (Enum, timedelta, torch.Tensor, np.ndarray, tuple, *_MADE_FROM_TEXT, *_MADE_FROM_ITEMS)
"""The base classes that :func:`converted` knows. A subclass of ``tuple`` is a named tuple."""


def parsed(value: Any) -> Any:
    """Return the null, truth value, number, list or mapping that a text spells, and any other value as it is."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    if _WHOLE_NUMBER.fullmatch(word):
        return int(word)
    if _NUMBER.fullmatch(word):
        return float(word)
    if word.startswith(("[", "{")):
        try:
            return parse_yaml(f"value: {value}", "The value")["value"]
        except UserError:
            return value
    return value


def converted(value: Any, kind: Any) -> Any:
    """Return the object of a ``CONVERTIBLE`` class that ``value`` spells, or ``value`` if it spells none."""
    takes_text = issubclass(kind, (Enum, timedelta, *_MADE_FROM_TEXT))
    spelling = value if takes_text else parsed(value)
    try:
        made = _object_of(spelling, kind)
    except (TypeError, ValueError, KeyError, RuntimeError, ArithmeticError):
        return value
    return live.Spelled(made, spelling if isinstance(made, tuple) else spelling_of(made))


def spelling_of(value: Any) -> Any:
    """Return the one way in which ``config.yaml`` writes an object, so that equal objects are equal settings."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, (timedelta, *_MADE_FROM_TEXT)):
        return str(value)
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return _in_order([spelling_of(item) for item in value])
    if isinstance(value, list | tuple | deque):
        return [spelling_of(item) for item in value]
    if isinstance(value, dict):
        return {key: spelling_of(item) for key, item in value.items()}
    if is_dataclass_object(value):
        return {name: spelling_of(item) for name, item in _changed_fields(value).items()}
    return live.wrapped(value)


def is_dataclass_object(value: Any) -> bool:
    """Tell whether a value is an instance of a dataclass."""
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def over_fields(given: dict[str, Any], default: Any) -> dict[str, Any]:
    """Return the ``given`` fields of a dataclass, together with the other fields of the object ``default``."""
    fields = {**spelling_of(default), **given}
    for name, item in _changed_fields(default).items():
        if is_dataclass_object(item) and isinstance(given.get(name), dict):
            fields[name] = over_fields(given[name], item)
    return fields


def _changed_fields(instance: Any) -> dict[str, Any]:
    """Return the arguments of a dataclass's object, without those that are the class's own defaults."""
    fields = [field for field in dataclasses.fields(instance) if field.init]
    arguments = {field.name: getattr(instance, field.name) for field in fields}
    return {field.name: arguments[field.name] for field in fields if arguments[field.name] is not field.default}


def _in_order(items: list[Any]) -> list[Any]:
    """Return a set's items in an order that is the same in every process, which a set's own is only for numbers."""
    if all(isinstance(item, int | float) for item in items):
        ascending = sorted(items)
        return list(set(ascending))
    return sorted(items, key=repr)


def _object_of(value: Any, kind: Any) -> Any:
    if issubclass(kind, Enum):
        return kind[value]
    if issubclass(kind, timedelta):
        return _duration(value)
    if issubclass(kind, _MADE_FROM_TEXT):
        return kind(value)
    if isinstance(value, str):
        raise TypeError("Text would be taken for a list of its letters.")
    if issubclass(kind, torch.Tensor):
        return torch.tensor(value)
    if issubclass(kind, np.ndarray):
        return np.array(value)
    if issubclass(kind, tuple):
        return kind(**value) if isinstance(value, dict) else kind(*value)
    return kind(value)


def _duration(text: str) -> timedelta:
    """Return the duration that is written as ``str(timedelta)`` writes one, such as "1 day, 0:30:00"."""
    match = _DURATION.fullmatch(text)
    if match is None:
        raise ValueError(text)
    return timedelta(**{unit: float(amount) for unit, amount in match.groupdict(default="0").items()})
