"""The one checker of types, for Python calls, configs and flags: whether a value fits a hint, and the refusal."""

import inspect
import numbers
import os
import reprlib
import types
import typing
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, MutableSequence, Sequence, Sized
from typing import Any, Literal

from dclfw.base.errors import UserError
from dclfw.base.signatures import parameters_of as parameters_of

LISTS = (tuple, list, Sequence, MutableSequence, Collection, Iterable)
MAPPINGS = (dict, Mapping, MutableMapping)
COLLECTIONS = (set, frozenset, deque)
"""The classes that a config writes as a list, but for which a list cannot stand."""

_WORDS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    type(None): "null",
    Callable: "a function",
    dict: "a mapping",
    Any: "anything",
}


class StandIn:
    """A value in a config that takes the place of an object, which may not exist yet."""

    def fits(self, hint: Any) -> bool:
        """Tell whether the object fits ``hint``, which is not a union."""
        raise NotImplementedError


def check_type(name: str, value: Any, hint: Any, exact: bool = False) -> None:
    """Refuse a value that :func:`fits` does not let stand for ``hint``. The message calls the value ``name``."""
    if not fits(value, hint, exact):
        raise wrong_type(name, value, hint)


def fits(value: Any, hint: Any, exact: bool = False) -> bool:
    """Tell whether ``value`` can stand for ``hint``. A list can stand for a tuple, and a path for text.

    Args:
        value: The value.
        hint: The type hint.
        exact: Whether the value was written in a config or a flag, where 2.0 or true is no whole number, and 1 is not
            true. Python code may compute its values, so by default every kind of number counts.
    """
    options = options_of(hint)
    if len(options) > 1:
        return any(fits(value, option, exact) for option in options)
    if is_untyped(hint):
        return True
    if isinstance(value, StandIn):
        return value.fits(hint)
    kind = kind_of(hint)
    if kind is Literal:
        return _fits_choices(value, typing.get_args(hint), exact)
    if kind in (bool, int, float):
        return _is_exactly(value, kind) if exact else _counts_as(value, kind)
    if kind in (str, os.PathLike):
        return isinstance(value, str | os.PathLike)
    if kind in MAPPINGS:
        return _fits_mapping(value, hint, exact)
    if kind in COLLECTIONS:
        return isinstance(value, kind) and _fits_list(value, hint, exact)
    if kind is type:
        return isinstance(value, type) and _is_subclass(value, hint)
    if kind in LISTS:
        return _fits_list(value, hint, exact)
    if kind is Callable:
        is_network = hasattr(value, "forward")  # which is callable, but is mostly given to the wrong argument
        return callable(value) and (exact or not is_network)
    return isinstance(value, kind)


def wrong_type(name: str, value: Any, hint: Any) -> UserError:
    """Return the error that names an argument, what it accepts and what it was given."""
    if isinstance(value, type):
        given = f"the class {value.__name__} itself"
    elif value is None or isinstance(value, str | numbers.Number | list | tuple | dict):
        given = reprlib.repr(value)
    else:
        given = _with_article(type(value).__name__)
    return UserError(f"{name} must be {_in_words(hint)}, not {given}.")


def options_of(hint: Any) -> tuple[Any, ...]:
    """Return the members of a union, or any other hint alone."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return typing.get_args(hint)
    return (hint,)


def kind_of(hint: Any) -> Any:
    """Return the class that a hint asks for, without its arguments: ``list`` for ``list[int]``."""
    if isinstance(hint, typing.NewType):
        return kind_of(hint.__supertype__)
    if typing.is_typeddict(hint):
        return dict
    return typing.get_origin(hint) or hint


def is_untyped(hint: Any) -> bool:
    """Tell whether a hint rules nothing out: it is absent, ``Any``, a protocol, or a name that was not resolved."""
    kind = kind_of(hint)
    if kind is Literal or len(options_of(hint)) > 1:
        return False
    if kind in (Any, object, inspect.Parameter.empty) or not isinstance(kind, type):
        return True
    return typing.Protocol in kind.__bases__


def key_hint(hint: Any) -> Any:
    """Return the hint of a mapping's keys."""
    inner = typing.get_args(hint)
    return inner[0] if inner else Any


def entry_hint(hint: Any, key: Any = None) -> Any:
    """Return the hint of a mapping's values. A ``TypedDict`` has one for each ``key``."""
    if typing.is_typeddict(hint):
        return _fields_of(hint).get(key, Any)
    inner = typing.get_args(hint)
    return inner[1] if inner else Any


def item_hints(hint: Any, length: int) -> Sequence[Any]:
    """Return a hint for each item of a list of this length. A tuple of fixed length has its own number of them."""
    inner = typing.get_args(hint)
    if _has_fixed_length(hint):
        return inner
    return [inner[0] if inner else Any] * length


def _fields_of(typed_dict: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(typed_dict)
    except NameError:  # a hint names what is imported only for a type checker
        return dict(typed_dict.__annotations__)


def _fits_mapping(value: Any, hint: Any, exact: bool) -> bool:
    if not hasattr(value, "items"):
        return False
    keys = {key for key, _ in value.items()}
    if exact and not all(fits(key, key_hint(hint), exact) for key in keys):
        return False
    if typing.is_typeddict(hint) and not hint.__required_keys__ <= keys <= _fields_of(hint).keys():
        return False
    return all(fits(item, entry_hint(hint, key), exact) for key, item in value.items())


def _is_subclass(cls: type, hint: Any) -> bool:
    """Tell whether a class fits a hint such as ``type[nn.Module]``."""
    (bases,) = typing.get_args(hint) or (Any,)
    return any(is_untyped(base) or issubclass(cls, kind_of(base)) for base in options_of(bases))


def _fits_choices(value: Any, choices: tuple[Any, ...], exact: bool) -> bool:
    if exact:
        return any(type(value) is type(choice) and value == choice for choice in choices)
    # The constructor names the choices itself.
    return any(isinstance(value, type(choice)) for choice in choices)


def _is_exactly(value: Any, kind: type) -> bool:
    if isinstance(value, bool):
        return kind is bool
    return isinstance(value, kind) or (kind is float and isinstance(value, int))


def _counts_as(value: Any, kind: type) -> bool:
    if kind is bool:
        return not isinstance(value, str)
    is_scalar_array = getattr(value, "shape", None) == ()
    if not (isinstance(value, numbers.Real) or is_scalar_array):
        return False
    # Infinity and NaN pass here, so that the constructor can name the range.
    has_fraction = kind is int and value % 1 > 0
    return not has_fraction


def _fits_list(value: Any, hint: Any, exact: bool) -> bool:
    if isinstance(value, str | dict):
        return False
    if not isinstance(value, Sized):
        return isinstance(value, kind_of(hint))  # an iterator, whose items must not be used up
    hints = item_hints(hint, len(value))
    if len(hints) != len(value):
        return False
    items = typing.cast(Iterable[Any], value)
    return all(fits(item, item_hint, exact) for item, item_hint in zip(items, hints, strict=True))


def _in_words(hint: Any) -> str:
    words: list[str] = []
    for option in options_of(hint):
        words += [word for word in _words_for(option) if word not in words]
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} or {words[-1]}"


def _words_for(hint: Any) -> list[str]:
    kind = kind_of(hint)
    inner = typing.get_args(hint)
    if kind is Literal:
        return [repr(choice) for choice in inner]
    if typing.is_typeddict(hint):
        fields = [f"{name} ({_in_words(field)})" for name, field in _fields_of(hint).items()]
        return [f"a mapping with {', '.join(fields)}"]
    if kind is type and inner:
        return [f"the class of {_in_words(inner[0])}"]
    if kind in MAPPINGS and key_hint(hint) not in (str, Any):
        return [f"a mapping from {_in_words(key_hint(hint))} to {_in_words(entry_hint(hint))} each"]
    if kind in MAPPINGS and entry_hint(hint) is not Any:
        return [f"a mapping from names to {_in_words(entry_hint(hint))} each"]
    if kind in LISTS and not inner:
        return ["a list"]
    if kind in (*LISTS, *COLLECTIONS) and inner:
        count = f"{len(inner)} values" if _has_fixed_length(hint) else "values"
        return [f"a list of {count} (each {_in_words(inner[0])})"]
    if kind in _WORDS:
        return [_WORDS[kind]]
    return [_with_article(kind.__name__ if isinstance(kind, type) else str(kind))]


def _has_fixed_length(hint: Any) -> bool:
    inner = typing.get_args(hint)
    return typing.get_origin(hint) is tuple and bool(inner) and ... not in inner


def _with_article(name: str) -> str:
    return f"an {name}" if name[:1].lower() in "aeio" else f"a {name}"
