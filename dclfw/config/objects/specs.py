"""A class with its checked arguments, from which an object is built or ``config.yaml`` is written."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.signatures import result_hint
from dclfw.base.type_hints import StandIn, kind_of, parameters_of
from dclfw.config import live
from dclfw.core.component import class_path


class Spec(dict[str, Any], StandIn):
    """An object that is yet to be built. The mapping holds ``class_path`` and the ``init_args`` that were given.

    Args:
        target: The class, or a function that returns the object.
        arguments: Its checked arguments.
        is_partial: Whether the result is ``target`` with its arguments bound, for its user to call.
    """

    def __init__(self, target: Callable[..., Any], arguments: dict[str, Any], is_partial: bool = False) -> None:
        super().__init__(class_path=class_path(target), init_args=arguments)
        self.target = target
        self.is_partial = is_partial

    def fits(self, hint: Any) -> bool:
        kind = kind_of(hint)
        if self.is_partial:
            return kind is Callable
        made = self.target if isinstance(self.target, type) else kind_of(result_hint(self.target))
        return isinstance(made, type) and isinstance(kind, type) and issubclass(made, kind)

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that ``target`` is called with."""
        if self.is_partial:
            return self["init_args"]
        return with_defaults(self["init_args"], self.target)


class Fields(Spec):
    """A dataclass that its hint names, and that ``config.yaml`` therefore holds as its fields alone."""


def with_defaults(arguments: Mapping[str, Any], target: Callable[..., Any]) -> dict[str, Any]:
    """Return ``arguments`` and the defaults of ``target`` that YAML can hold, in the order of its parameters."""
    defaults = _defaults_of(target)
    complete = {}
    for name in parameters_of(target):
        if name in arguments:
            complete[name] = arguments[name]
        elif name in defaults and _is_plain(defaults[name]) and not name.startswith("_"):
            complete[name] = defaults[name]
    return {**complete, **arguments}  # with those that go into `**kwargs`


def built(value: Any) -> Any:
    """Return a checked value with an object for each spec in it. Arguments are built in their parameters' order."""
    if isinstance(value, Spec):
        return _object_of(value)
    if isinstance(value, live.Live):
        return value.value
    if isinstance(value, dict):
        return {built(key): built(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(built(item) for item in value)
    return value


def written(value: Any) -> Any:
    """Return a checked value as ``config.yaml`` holds it, with the defaults of each class in it."""
    if isinstance(value, Fields):
        return written(value.arguments())
    if isinstance(value, Spec):
        return _written_spec(value)
    if isinstance(value, live.Live):
        return live.record(value)
    if isinstance(value, dict):
        return {written(key): written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [written(item) for item in value]
    return value


def _object_of(spec: Spec) -> Any:
    arguments = built({**spec.arguments(), **spec.get("dict_kwargs", {})})
    if spec.is_partial:
        return functools.partial(spec.target, **arguments)
    try:
        return spec.target(**arguments)
    except UserError:
        raise
    except Exception as error:  # a constructor has nothing to fail on but the config's values
        raise UserError(f"{spec.target.__name__} refuses its settings: {type(error).__name__}: {error}") from error


def _written_spec(spec: Spec) -> dict[str, Any]:
    arguments = written(spec.arguments())
    node: dict[str, Any] = {"class_path": spec["class_path"]}
    if arguments:
        node["init_args"] = arguments
    if "dict_kwargs" in spec:
        node["dict_kwargs"] = written(spec["dict_kwargs"])
    return node


def _defaults_of(target: Callable[..., Any]) -> dict[str, Any]:
    defaults = {}
    for name, parameter in parameters_of(target).items():
        # A default of 0 for a float is written as 0.0, as it is when a config gives it.
        is_whole_float = type(parameter.default) is int and parameter.annotation in (float, float | None)
        defaults[name] = float(parameter.default) if is_whole_float else parameter.default
    if dataclasses.is_dataclass(target):
        for field in dataclasses.fields(target):
            if field.default_factory is not dataclasses.MISSING:
                defaults[field.name] = field.default_factory()
    return defaults


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(_is_plain(item) for item in value)
    if type(value) is dict:
        return all(_is_plain(item) for item in value.values())
    return value is None or type(value) in (bool, int, float, str)
