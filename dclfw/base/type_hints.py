"""Reading a constructor's type hints, checking a value against one, and putting one into words."""

import functools
import inspect
import numbers
import os
import reprlib
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from dclfw.base.errors import UserError

_WORDS: dict[Any, str] = {
    **{bool: "true or false", int: "a whole number", float: "a number", str: "text"},
    **{type(None): "null", Callable: "a function", dict: "a mapping", Any: "anything"},
}


def parameters_of(cls: type) -> dict[str, inspect.Parameter]:
    """Return a constructor's parameters with their types resolved, those that ``**kwargs`` hands on included."""
    return _parameters_of(cls)


@functools.cache
def _parameters_of(cls: Any) -> dict[str, inspect.Parameter]:
    found: dict[str, inspect.Parameter] = {}
    for owner in cls.__mro__:
        if "__init__" not in vars(owner) or owner is object:
            continue
        init = inspect.unwrap(vars(owner)["__init__"])
        parameters = list(inspect.signature(init).parameters.values())[1:]
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                found.setdefault(parameter.name, parameter.replace(annotation=_resolved(parameter.annotation, owner)))
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return {name: parameter for name, parameter in found.items() if name not in getattr(cls, "preset", ())}


def options_of(hint: Any) -> tuple[Any, ...]:
    """Return the members of a union, or any other hint alone."""
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def check_type(name: str, value: Any, hint: Any) -> None:
    """Refuse a Python value that cannot stand for ``hint``. A list may stand for a tuple, and a path for text."""
    if not _fits(value, hint):
        raise wrong_type(name, value, hint)


def wrong_type(name: str, value: Any, hint: Any) -> UserError:
    """Return the error that names an argument, what it accepts and what it was given."""
    if isinstance(value, type):
        given = f"the class {value.__name__} itself"
    elif value is None or isinstance(value, str | numbers.Number | list | tuple | dict):
        given = reprlib.repr(value)
    else:
        given = _with_article(type(value).__name__)
    return UserError(f"{name} must be {_in_words(hint)}, not {given}.")


def _fits(value: Any, hint: Any) -> bool:
    if len(options := options_of(hint)) > 1:
        return any(_fits(value, option) for option in options)
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Literal:  # the constructor names the choices
        return isinstance(value, tuple(map(type, inner)))
    if kind is bool:
        return not isinstance(value, str)
    if kind in (int, float):
        is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
        return is_number and (kind is float or not value % 1 > 0)
    if kind is str:
        return isinstance(value, str | os.PathLike)
    if kind in (dict, Mapping):
        return hasattr(value, "items") and all(_fits(item, inner[1]) for _, item in value.items() if inner)
    if kind in (tuple, list, Sequence):
        if isinstance(value, str | dict) or not hasattr(value, "__len__"):
            return False
        hints = inner if _has_fixed_length(hint) else [inner[0] if inner else Any] * len(value)
        return len(value) == len(hints) and all(map(_fits, value, hints))
    if kind is Callable:
        return callable(value) and not hasattr(value, "forward")
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type) or getattr(kind, "_is_protocol", False):
        return True
    return isinstance(value, kind)


def _in_words(hint: Any) -> str:
    words = list(dict.fromkeys(word for option in options_of(hint) for word in _words_for(option)))
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]


def _words_for(hint: Any) -> list[str]:
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Literal:
        return [repr(choice) for choice in inner]
    if kind in (dict, Mapping) and inner and inner[1] is not Any:
        return [f"a mapping from names to {_in_words(inner[1])} each"]
    if kind in (tuple, list, Sequence) or getattr(kind, "__name__", "") == "Iterable":
        count = f"{len(inner)} values" if _has_fixed_length(hint) else "values"
        return [f"a list of {count} (each {_in_words(inner[0])})" if inner else "a list"]
    return [_WORDS.get(kind) or _with_article(getattr(kind, "__name__", str(kind)))]


def _has_fixed_length(hint: Any) -> bool:
    return typing.get_origin(hint) is tuple and ... not in typing.get_args(hint)


def _with_article(name: str) -> str:
    return f"an {name}" if name[:1].lower() in "aeio" else f"a {name}"


def _resolved(annotation: Any, owner: type) -> Any:
    """Return an annotation as a type, also if its module postpones annotations."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, vars(sys.modules[owner.__module__]))["value"]
    except (NameError, TypeError, KeyError):
        return annotation
