"""Checking a merged config against the classes' signatures, and writing it in the form that jsonargparse reads."""

import argparse
import inspect
import re
import typing
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import jsonargparse
import torch
from lightning import Callback, LightningDataModule
from lightning.pytorch.loggers import Logger

from dclfw.base.errors import UserError, did_you_mean
from dclfw.base.type_hints import check_type, options_of, parameters_of, wrong_type
from dclfw.config import live
from dclfw.config.registry import classes_of, find_class
from dclfw.config.trust import allow_import
from dclfw.core.component import Component
from dclfw.optim.optimizers import Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import TorchOptimizer, TorchSchedule
from dclfw.teachers.base import TargetSide

_PLUGGABLE = (Component, LightningDataModule, Callback, Logger)
_DEFAULT_CLASSES = {Optimizer: "dclfw.AdamW", TargetSide: "dclfw.Teacher"}
_TORCH_WRAPPERS: dict[type, Any] = {Optimizer: TorchOptimizer, Schedule: TorchSchedule}
_NOT_A_NUMBER = re.compile(r"[+-]?\.?nan", re.IGNORECASE)

with suppress(ValueError):  # the user's program may have registered it
    jsonargparse.typing.register_type(
        torch.Tensor, torch.Tensor.tolist, torch.tensor, (TypeError, ValueError, RuntimeError)
    )


def check_keys(node: Mapping[str, Any], known: Collection[str], key: str, owner: str) -> None:
    """Refuse a key that is not one of ``known``, and suggest the nearest."""
    for name in node:
        if name not in known:
            raise UserError(f"{key}{name}: {owner} has no '{name}'. {did_you_mean(str(name), known)}")


def arguments(node: Any, cls: type, key: str) -> dict[str, Any]:
    """Check the arguments of a class that is already chosen, and return them."""
    if not isinstance(node, dict) or "class_path" in node:
        raise UserError(f"{key} must be a mapping of arguments. Set one as --{key}.NAME VALUE.")
    parameters = parameters_of(cls)
    check_keys(node, parameters, f"{key}.", cls.__name__)
    own = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
    for name, parameter in parameters.items():
        if name in own and parameter.default is parameter.empty and name not in node:  # it may fill in its parents'
            raise UserError(f"{cls.__name__} needs '{name}'. Give it as --{key}.{name} VALUE.")
    return {name: checked(value, parameters[name].annotation, f"{key}.{name}") for name, value in node.items()}


def checked(value: Any, hint: Any, key: str) -> Any:
    """Check the value of the argument ``key`` against its type, and return it with every class spelled out."""
    options = options_of(hint)
    if isinstance(value, live.Live):
        check_type(key, value.value, hint)
    if value is None or isinstance(value, live.Live) or (bool in options and str(value).lower() in ("true", "false")):
        return value
    if _NOT_A_NUMBER.fullmatch(str(value)) and str not in options:
        raise UserError(f"{key} is NaN. Give it a number.")
    for option in options:
        origin, inner = typing.get_origin(option), typing.get_args(option)
        if origin is dict and isinstance(value, dict) and _is_pluggable(inner[1]):
            # A later config removes an entry by setting it to null.
            return {name: checked(item, inner[1], f"{key}.{name}") for name, item in value.items() if item is not None}
        if isinstance(value, list) and inner and _is_pluggable(inner[0]):
            return [checked(item, inner[0], key) for item in value]
    if base := next(filter(_is_pluggable, options), None):
        return _class_spec(value, base, key)
    if hint is inspect.Parameter.empty or "Any" in str(hint):  # jsonargparse builds any class that it finds in here
        _allow_classes(value)
    if not any(live.places(value)):
        _parsed(_nested(value), hint, key)
    elif "class_path" not in str(value):
        check_type(key, live.unwrapped(value), hint)
    return _nested(value)


def instantiated(value: Any, hint: Any) -> Any:
    """Make the object that a checked value describes."""
    parser, parsed = _parsed(live.unwrapped(value), hint, "value")
    return parser.instantiate(parsed).value


def _parsed(value: Any, hint: Any, key: str) -> tuple[jsonargparse.ArgumentParser, jsonargparse.Namespace]:
    """Parse one value alone, so that a failure is known to be this argument's."""
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    try:
        parser.add_argument("--value", type=Any if isinstance(hint, str) or hint is inspect.Parameter.empty else hint)
    except ValueError:  # jsonargparse has no rule for this type, and will say so if that matters
        parser.add_argument("--value", type=Any)
    try:
        return parser, parser.parse_object({"value": value})
    except argparse.ArgumentError as error:
        bases = [base for option in options_of(hint) for base in (option, *typing.get_args(option))]
        for item in value if isinstance(value, list) else [value]:
            for base in bases if isinstance(item, dict) and "class_path" in item else ():
                short = item["class_path"].rpartition(".")[2]
                if isinstance(base, type) and any(cls.__name__ == short for cls in classes_of(base)):
                    arguments(
                        item["init_args"], find_class(item["class_path"], base, key), key
                    )  # one of these is wrong
        raise wrong_type(key, value, hint) from error


def _class_spec(node: Any, base: type, key: str) -> dict[str, Any]:
    """Return ``class_path`` and ``init_args`` for a name, or for a mapping of arguments with or without a name."""
    if not isinstance(node, str | dict):
        raise UserError(f"{key} must name a {base.__name__}, not {node!r}. See `dclfw plugins`.")
    node = {"class_path": node} if isinstance(node, str) else dict(node)
    if base in _DEFAULT_CLASSES:
        node.setdefault("class_path", _DEFAULT_CLASSES[base])
    if "class_path" not in node and len(classes_of(base)) > 1 and not node.keys() <= parameters_of(base).keys():
        if not any(node.keys() <= parameters_of(cls).keys() for cls in classes_of(base)):
            arguments(node, base, key)
        raise UserError(f"{key} has arguments but no class. Name one first, as --{key} NAME (see `dclfw plugins`).")
    if base in _TORCH_WRAPPERS and "class_path" in node:
        node = _with_torch_wrapped(node, base, key)
    cls = find_class(node.pop("class_path"), base, key) if "class_path" in node else base
    extra = {"dict_kwargs": node.pop("dict_kwargs")} if "dict_kwargs" in node else {}
    return {"class_path": f"{cls.__module__}.{cls.__name__}", "init_args": arguments(node, cls, key), **extra}


def _with_torch_wrapped(node: dict[str, Any], base: type, key: str) -> dict[str, Any]:
    """Rewrite a class of ``torch.optim`` and its arguments as the ``name`` and ``options`` of dclfw's wrapper."""
    wrapper, path = _TORCH_WRAPPERS[base], node["class_path"]
    if path.startswith("torch.") or (path in wrapper.classes and all(c.__name__ != path for c in classes_of(base))):
        node = {**node, "class_path": wrapper.__name__, "name": path.rpartition(".")[2]}
    if node["class_path"].rpartition(".")[2] != wrapper.__name__ or node.get("name") not in wrapper.classes:
        return node
    own, known = {"class_path", *parameters_of(wrapper)}, parameters_of(wrapper.classes[node["name"]])
    check_type(f"{key}.options", node.get("options"), dict | None)
    options = {**(node.get("options") or {}), **{name: value for name, value in node.items() if name not in own}}
    check_keys(options, {*known, *own} - {"class_path", "params", "optimizer"}, f"{key}.", node["name"])
    for name, value in options.items():
        if name == "schedulers":
            check_type(f"{key}.{name}", value, list[dict])
            options[name] = [
                _class_spec(item, base, f"{key}.{name}")["init_args"] if "class_path" in item else item
                for item in value
            ]
        elif name in known:
            checked(value, known[name].annotation, f"{key}.{name}")
    return {**{name: value for name, value in node.items() if name in own}, "options": options}


def _allow_classes(value: Any) -> None:
    if isinstance(value, dict) and (module := str(value.get("class_path")).rpartition(".")[0]):
        allow_import(module, always=())
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _allow_classes(item)


def _nested(value: Any) -> Any:
    """Put the arguments of the classes that jsonargparse finds by itself under ``init_args``."""
    if isinstance(value, list):
        return [_nested(item) for item in value]
    if not isinstance(value, dict):
        return value
    nested = {name: _nested(item) for name, item in value.items()}
    outer = {name: nested.pop(name) for name in ("class_path", "dict_kwargs") if name in nested}
    return {**outer, "init_args": nested} if "class_path" in outer else {**nested, **outer}


def _is_pluggable(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, _PLUGGABLE)
