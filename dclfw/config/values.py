"""Turning text and plain YAML into the Python values that they spell."""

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
        return live.Spelled(_object_of(spelling, kind), spelling)
    except (TypeError, ValueError, KeyError, RuntimeError, ArithmeticError):
        return value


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
