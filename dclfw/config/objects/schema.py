"""Reading a merged config's values by the type hints of the classes that take them.

The functions here say what a value means under a hint: the text "3" is a number, and a name is a class. A value that
means nothing is left as it is. Whether the result fits is decided by ``base.type_hints`` alone.
"""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from lightning import Callback, LightningDataModule
from lightning.pytorch.loggers import Logger

from dclfw.base import type_hints
from dclfw.base.errors import UserError, did_you_mean
from dclfw.base.signatures import hint_of
from dclfw.base.type_hints import StandIn, fits, is_untyped, kind_of, options_of, parameters_of
from dclfw.config import live
from dclfw.config.objects import torch_names, values
from dclfw.config.objects.keywords import (
    declared_parameters,
    forwarded_parameters,
    takes_any_keyword,
)
from dclfw.config.objects.specs import Fields, Spec, built, with_defaults
from dclfw.config.registry import already_imported, classes_of, find_class, import_object, shortest_path
from dclfw.config.trust import allow_import
from dclfw.core.component import Component, class_path
from dclfw.optim.optimizers import AdamW, Optimizer
from dclfw.teachers.base import TargetSide
from dclfw.teachers.moving_average import Teacher

_PLUGGABLE = (Component, LightningDataModule, Callback, Logger)
_DEFAULT_CLASSES: dict[type, type] = {Optimizer: AdamW, TargetSide: Teacher}


def checked(value: Any, hint: Any, key: str) -> Any:
    """Return the value of the argument ``key`` as its hint has it, with a ``Spec`` for each class, or refuse it."""
    if value is None:
        return None
    if _is_nan(value) and str not in options_of(hint):
        raise UserError(f"{key} is NaN. Give it a number.")
    reading = _read(value, hint, key)
    if not fits(reading, hint, exact=True):
        raise type_hints.wrong_type(key, live.unwrapped(value), hint)
    return reading


def instantiated(value: Any, hint: Any) -> Any:
    """Make the object that a value describes. It is checked first, if that has not been done."""
    return built(checked(value, hint, "value"))


def arguments(node: Any, cls: Callable[..., Any], key: str) -> dict[str, Any]:
    """Check the arguments of a class that is already chosen, and return them."""
    given = _given_arguments(node, cls, key)
    declared = declared_parameters(cls)  # only these are asked for, as it may fill in those of its parents
    for name, parameter in parameters_of(cls).items():
        if name in declared and parameter.default is parameter.empty and name not in given:
            raise UserError(f"{cls.__name__} needs '{name}'. Give it as --{key}.{name} VALUE.")
    return given


def check_keys(node: Mapping[str, Any], known: Collection[str], key: str, owner: str) -> None:
    """Refuse a key that is not one of ``known``, and suggest the nearest."""
    for name in node:
        if name not in known:
            raise UserError(f"{key}{name}: {owner} has no '{name}'. {did_you_mean(str(name), known)}")


def is_implied(cls: type) -> bool:
    """Tell whether arguments without a ``class_path`` can mean this class: it is a role's default, or its base."""
    return cls in _DEFAULT_CLASSES.values() or Component in cls.__bases__


def _given_arguments(node: Any, cls: Callable[..., Any], key: str) -> dict[str, Any]:
    if not isinstance(node, dict) or "class_path" in node:
        raise UserError(f"{key} must be a mapping of arguments. Set one as --{key}.NAME VALUE.")
    forwarded = forwarded_parameters(cls)
    parameters = {**forwarded, **parameters_of(cls)}
    if forwarded or not takes_any_keyword(cls):
        check_keys(node, parameters, f"{key}.", cls.__name__)
    given = {}
    for name, value in node.items():
        if name in parameters:
            given[name] = _argument(value, parameters[name], f"{key}.{name}")
        else:
            given[name] = checked(value, Any, f"{key}.{name}")
    for name, parameter in parameters_of(cls).items():
        if name not in given and _is_factory(parameter.default, parameter.annotation):
            path = shortest_path(parameter.default)
            if already_imported(path) is parameter.default:  # so that config.yaml holds it as if it had been given
                given[name] = _argument(path, parameter, f"{key}.{name}")
    return given


def _argument(value: Any, parameter: inspect.Parameter, key: str) -> Any:
    """Check one argument, for which the parameter's default may matter as well as its hint."""
    hint = hint_of(parameter)
    default = parameter.default
    if values.is_dataclass_object(default) and isinstance(value, dict) and "class_path" not in value:
        return checked(values.over_fields(value, default), hint, key)
    # Even a saved config may name the default, as the class that has it is already trusted.
    if isinstance(value, str | dict) and _is_factory(default, hint):
        node = _flat_node(value)
        if already_imported(node.get("class_path", "")) is default:
            return _partial(default, node, hint, key)
    if isinstance(value, str) and default is not None and already_imported(value) is default:
        return checked(live.Spelled(default, value), hint, key)
    return checked(value, hint, key)


def _is_nan(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower().lstrip("+-.") == "nan"
    return isinstance(value, float) and math.isnan(value)


def _read(value: Any, hint: Any, key: str) -> Any:
    """Return what ``value`` means under ``hint``, or ``value`` itself if it means nothing."""
    if value is None or isinstance(value, StandIn):
        return value
    if len(options_of(hint)) > 1:
        return _read_union(value, options_of(hint), key)
    if is_untyped(hint):
        return _read_untyped(value, key)
    kind = kind_of(hint)
    if kind in (bool, int, float, Literal):
        return _read_scalar(value, hint)
    if kind in (str, type(None)):
        return value
    if kind in type_hints.LISTS:
        return _read_list(values.parsed(value), hint, key)
    if kind in type_hints.MAPPINGS:
        return _read_mapping(values.parsed(value), hint, key)
    if kind in type_hints.COLLECTIONS:
        items = _read_list(values.parsed(value), hint, key)
        return values.converted(built(items), kind) if isinstance(items, list) else value
    if kind is type:
        return live.Spelled(import_object(value, key), value) if _is_dotted(value) else value
    if kind is Callable:
        return _read_callable(value, hint, key)
    if issubclass(kind, values.CONVERTIBLE):
        return values.converted(value, kind)
    if not isinstance(value, str | dict):
        return value
    if issubclass(kind, _PLUGGABLE):
        return _read_part(value, kind, key)
    return _read_other_object(value, kind, key)


def _read_union(value: Any, options: tuple[Any, ...], key: str) -> Any:
    """Return the reading under the first option that the value fits."""
    word = values.parsed(value)
    if isinstance(word, bool | None) and type(word) in options:  # and so it is no class's name
        return word
    refusal = None
    for option in sorted(options, key=is_untyped):
        try:
            reading = _read(value, option, key)
        except UserError as error:
            if isinstance(value, str) and str in options:  # the text only looked like a name
                continue
            if isinstance(value, dict) and (Any in options or dataclasses.is_dataclass(option)):
                refusal = refusal or error  # a later option may take these keys
                continue
            raise
        if isinstance(reading, Spec) or fits(reading, option, exact=True):
            return reading
    if refusal is not None:
        raise refusal
    return value


def _read_scalar(value: Any, hint: Any) -> Any:
    if isinstance(value, str) and not fits(value, hint, exact=True):
        value = values.parsed(value)
    if kind_of(hint) is float and type(value) is int:
        return float(value)
    return value


def _read_list(value: Any, hint: Any, key: str) -> Any:
    if not isinstance(value, list | tuple):
        return value
    hints = type_hints.item_hints(hint, len(value))
    if len(hints) != len(value):
        return value
    items = list(value)
    if typing.get_args(hint):  # a bare `list` says nothing of what its items mean
        items = [_read(item, item_hint, key) for item, item_hint in zip(value, hints, strict=True)]
    return tuple(items) if kind_of(hint) is tuple else items


def _read_mapping(value: Any, hint: Any, key: str) -> Any:
    if not isinstance(value, dict):
        return value
    if not typing.get_args(hint) and not typing.is_typeddict(hint):
        return value  # a bare `dict` says nothing of what its entries mean
    key_hint = type_hints.key_hint(hint)
    entries = {}
    for name, item in value.items():
        item_hint = type_hints.entry_hint(hint, name)
        if item is None and isinstance(item_hint, type) and issubclass(item_hint, _PLUGGABLE):
            continue  # a later config removes an entry by setting it to null
        typed_name = name if is_untyped(key_hint) else _read(name, key_hint, key)  # merging makes text of every key
        entries[typed_name] = _read(item, item_hint, f"{key}.{name}")
    return entries


def _read_part(value: str | dict[str, Any], base: type, key: str) -> Spec:
    """Read a pluggable part, which is a name, or a mapping of arguments with or without a name."""
    node = _flat_node(value)
    if base in _DEFAULT_CLASSES:
        node.setdefault("class_path", class_path(_DEFAULT_CLASSES[base]))
    if "class_path" not in node:
        _refuse_missing_class(node, base, key)
        return _spec(base, node, key)
    node = torch_names.spelled_out(node, base, key)
    return _spec(find_class(node["class_path"], base, key), node, key)


def _refuse_missing_class(node: dict[str, Any], base: type, key: str) -> None:
    """Refuse arguments that ``base`` does not take and one of its subclasses does."""
    if node.keys() <= parameters_of(base).keys():
        return
    if any(node.keys() <= parameters_of(cls).keys() for cls in classes_of(base)):
        raise UserError(f"{key} has arguments but no class. Name one first, as --{key} NAME (see `dclfw plugins`).")


def _read_other_object(value: str | dict[str, Any], base: type, key: str) -> Any:
    """Read an object of any other class, such as one of Lightning's profilers, a dataclass or ``torch.float16``."""
    node = _flat_node(value)
    if "class_path" not in node:
        if dataclasses.is_dataclass(base):
            return Fields(base, arguments(node, base, key))
        return _spec(base, node, key) if node.keys() <= parameters_of(base).keys() else value
    name = node["class_path"]
    if "." not in name:
        if all(cls.__name__ != name for cls in classes_of(base)):
            return value
        name = shortest_path(find_class(name, base, key))
    named = import_object(name, key)
    if (inspect.isclass(named) or inspect.isfunction(named)) and Spec(named, {}).fits(base):
        return _spec(named, node, key, name)
    return live.Spelled(named, name)


def _read_callable(value: Any, hint: Any, key: str) -> Any:
    """Read a function by its dotted name, or a class. The class is built, unless the hint asks for what builds it."""
    node = _flat_node(value) if isinstance(value, str | dict) else {}
    if not _is_dotted(node.get("class_path")):
        return value
    named = import_object(node["class_path"], key)
    if not isinstance(named, type):
        return live.Spelled(named, value) if isinstance(value, str) else value
    if _is_factory(named, hint):
        return _partial(named, node, hint, key)
    if Spec(named, {}).fits(hint):
        return _spec(named, node, key, node["class_path"])
    return value


def _is_dotted(name: Any) -> bool:
    return isinstance(name, str) and "." in name


def _is_factory(cls: Any, hint: Any) -> bool:
    """Tell whether ``cls`` is a class whose objects a hint such as ``Callable[[], nn.Module]`` returns."""
    if not isinstance(cls, type) or cls is inspect.Parameter.empty:
        return False
    _, result = _call_of(hint)
    return not is_untyped(result) and fits(Spec(cls, {}), result)


def _call_of(hint: Any) -> tuple[int, Any]:
    """Return the number of arguments of a hint's ``Callable``, and the hint of its result."""
    for option in options_of(hint):
        if kind_of(option) is Callable and typing.get_args(option):
            passed, result = typing.get_args(option)
            return (len(passed) if isinstance(passed, list) else 0), result
    return 0, Any


def _partial(cls: type, node: dict[str, Any], hint: Any, key: str) -> Spec:
    """Return the spec of a class with its arguments bound, but for the first ones, which its caller passes."""
    count, _ = _call_of(hint)
    passed = list(parameters_of(cls))[:count]
    given = _given_arguments({name: value for name, value in node.items() if name != "class_path"}, cls, key)
    bound = {name: value for name, value in with_defaults(given, cls).items() if name in given or name not in passed}
    spec = Spec(cls, bound, is_partial=True)
    spec["class_path"] = node["class_path"]
    return spec


def _read_untyped(value: Any, key: str) -> Any:
    value = values.parsed(value)
    _allow_classes(value)
    return _with_specs(value, key)


def _allow_classes(value: Any) -> None:
    """Refuse each class in an untyped value that a saved config may not name. No hint limits what it could be."""
    if isinstance(value, dict):
        module = str(value.get("class_path")).rpartition(".")[0]
        if module:
            allow_import(module, always=())
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _allow_classes(item)


def _with_specs(value: Any, key: str) -> Any:
    """Return an untyped value with a spec for each mapping in it that has a dotted ``class_path``."""
    if isinstance(value, list):
        return [_with_specs(item, key) for item in value]
    if not isinstance(value, dict) or isinstance(value, Spec):
        return value
    if "." not in str(value.get("class_path")):
        return {name: _with_specs(item, f"{key}.{name}") for name, item in value.items()}
    node = _flat_node(value)
    named = import_object(node["class_path"], key)
    if not (inspect.isclass(named) or inspect.isfunction(named)):
        raise UserError(f"{key}: {node['class_path']} is not a class.")
    return _spec(named, node, key, node["class_path"])


def _flat_node(value: str | dict[str, Any]) -> dict[str, Any]:
    """Return a class as ``{"class_path": name, **arguments}``, also if it is a bare name or has ``init_args``."""
    if isinstance(value, str):
        return {"class_path": value}
    node = dict(value)
    if isinstance(node.get("init_args"), dict):
        node.update(node.pop("init_args"))
    if "class_path" in node:
        node["class_path"] = str(node["class_path"])
    return node


def _spec(cls: Callable[..., Any], node: dict[str, Any], key: str, saved_as: str | None = None) -> Spec:
    """Return the spec of a chosen class. ``saved_as`` is its name in config.yaml, by default where it is defined."""
    if inspect.isabstract(cls):
        raise UserError(f"{key}: {cls.__name__} is abstract. Name one of its subclasses.")
    given = {name: value for name, value in node.items() if name not in ("class_path", "dict_kwargs")}
    spec = Spec(cls, arguments(given, cls, key))
    if saved_as is not None:
        spec["class_path"] = saved_as
    if node.get("dict_kwargs"):  # for a constructor's `**kwargs`
        spec["dict_kwargs"] = checked(node["dict_kwargs"], dict[str, Any], f"{key}.dict_kwargs")
    return spec
