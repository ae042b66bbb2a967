"""Checking a merged config against the classes' signatures, and writing it in the form that jsonargparse reads."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Collection, Mapping
from typing import Any

from lightning import Callback, LightningDataModule
from lightning.pytorch.loggers import Logger

from dclfw.cli.registry import classes_of, find_class
from dclfw.component import Component
from dclfw.errors import UserError, did_you_mean

_PLUGGABLE = (Component, LightningDataModule, Callback, Logger)
_NOT_A_NUMBER = re.compile(r"[+-]?\.?nan", re.IGNORECASE)


def parameters_of(cls: type) -> dict[str, inspect.Parameter]:
    """A constructor's parameters with their types resolved, those that ``**kwargs`` hands to a parent included."""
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


def check_keys(node: Mapping[str, Any], known: Collection[str], key: str, owner: str) -> None:
    """Refuse a key that is not one of ``known``, and suggest the nearest."""
    for name in node:
        if name not in known:
            raise UserError(f"{key}{name}: {owner} has no '{name}'. {did_you_mean(str(name), known)}")


def arguments(node: Any, cls: type, key: str) -> dict[str, Any]:
    """The checked arguments of a class that is already chosen."""
    if not isinstance(node, dict) or "class_path" in node:
        raise UserError(f"{key} must be a mapping of arguments. Set one as --{key}.NAME VALUE.")
    parameters = parameters_of(cls)
    check_keys(node, parameters, f"{key}.", cls.__name__)
    own = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
    for name, parameter in parameters.items():
        if name in own and parameter.default is parameter.empty and name not in node:  # it may fill in its parents'
            raise UserError(f"{cls.__name__} needs '{name}'. Give it as --{key}.{name} VALUE.")
    return {name: _value(value, parameters[name].annotation, f"{key}.{name}") for name, value in node.items()}


def class_spec(node: Any, base: type, key: str) -> dict[str, Any]:
    """``{"class_path": ..., "init_args": ...}`` for a name, or for a mapping of arguments with or without a name."""
    if not isinstance(node, str | dict):
        raise UserError(f"{key} must name a {base.__name__}, not {node!r}. See `dclfw plugins`.")
    node = {"class_path": node} if isinstance(node, str) else dict(node)
    if "class_path" not in node and len(classes_of(base)) > 1 and not node.keys() <= parameters_of(base).keys():
        if not any(node.keys() <= parameters_of(cls).keys() for cls in classes_of(base)):
            arguments(node, base, key)
        raise UserError(f"{key} has arguments but no class. Name one first, as --{key} NAME (see `dclfw plugins`).")
    cls = find_class(node.pop("class_path"), base, key) if "class_path" in node else base
    extra = {"dict_kwargs": node.pop("dict_kwargs")} if "dict_kwargs" in node else {}
    return {"class_path": f"{cls.__module__}.{cls.__name__}", "init_args": arguments(node, cls, key), **extra}


def _value(value: Any, hint: Any, key: str) -> Any:
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    if value is None or (bool in options and str(value).lower() in ("true", "false")):
        return value
    if _NOT_A_NUMBER.fullmatch(str(value)) and str not in options:
        raise UserError(f"{key} is NaN. Give it a number.")
    for option in options:
        origin, inner = typing.get_origin(option), typing.get_args(option)
        if origin is dict and isinstance(value, dict) and _is_pluggable(inner[1]):
            # A later config removes an entry by setting it to null.
            return {
                name: class_spec(item, inner[1], f"{key}.{name}") for name, item in value.items() if item is not None
            }
        if isinstance(value, list) and inner and _is_pluggable(inner[0]):
            return [class_spec(item, inner[0], key) for item in value]
    if base := next(filter(_is_pluggable, options), None):
        return class_spec(value, base, key)
    return _nested(value)


def _nested(value: Any) -> Any:
    """Any other value, with the arguments of classes that jsonargparse finds by itself put under ``init_args``."""
    if isinstance(value, list):
        return [_nested(item) for item in value]
    if not isinstance(value, dict):
        return value
    nested = {name: _nested(item) for name, item in value.items()}
    outer = {name: nested.pop(name) for name in ("class_path", "dict_kwargs") if name in nested}
    return {**outer, "init_args": nested} if "class_path" in outer else {**nested, **outer}


def _is_pluggable(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, _PLUGGABLE)


def _resolved(annotation: Any, owner: type) -> Any:
    """An annotation as a type, also if its module postpones annotations."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, vars(sys.modules[owner.__module__]))["value"]
    except (NameError, TypeError, KeyError):
        return annotation
