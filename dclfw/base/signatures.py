"""Reading the parameters of a constructor, with those that it hands on to its parents."""

import ast
import functools
import inspect
import sys
import textwrap
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

Parameters = dict[str, inspect.Parameter]


class _ParentCall(NamedTuple):
    """The arguments that a constructor fills in itself when it hands ``**kwargs`` on to its parent's."""

    positional: int = 0
    keywords: frozenset[str] = frozenset()


def parameters_of(target: Callable[..., Any]) -> Parameters:
    """Return the parameters of a class or a function by name, with their types resolved.

    A constructor that hands ``**kwargs`` on also has those of its parents' parameters that it does not fill in itself.
    """
    return _cached_parameters(target)


@functools.cache
def _cached_parameters(target: Any) -> Parameters:
    if not isinstance(target, type):
        return _named(list(inspect.signature(target).parameters.values()), target.__module__)
    parameters = _constructor_parameters(target.__mro__)
    preset = getattr(target, "preset", ())
    return {name: parameter for name, parameter in parameters.items() if name not in preset}


def _constructor_parameters(lineage: tuple[type, ...]) -> Parameters:
    """Return the parameters of the first constructor in a method resolution order."""
    owner, *parents = lineage
    if owner is object:
        return {}
    if "__init__" not in vars(owner):
        return _constructor_parameters(tuple(parents))
    constructor = inspect.unwrap(vars(owner)["__init__"])
    _self, *declared = inspect.signature(constructor).parameters.values()
    parameters = _named(declared, owner.__module__)
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in declared):
        return parameters
    call = _parent_call(constructor)
    if call is None:
        return parameters
    inherited = list(_constructor_parameters(tuple(parents)).values())
    for parameter in inherited[call.positional :]:
        if parameter.name not in call.keywords:
            parameters.setdefault(parameter.name, parameter)
    return parameters


def _named(declared: list[inspect.Parameter], module: str) -> Parameters:
    """Return the parameters other than ``*args`` and ``**kwargs``, with their hints resolved in ``module``."""
    return {
        parameter.name: parameter.replace(annotation=_resolved(parameter.annotation, module))
        for parameter in declared
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


@functools.cache
def _parent_call(constructor: Callable[..., None]) -> _ParentCall | None:
    """Find the call ``__init__(..., **kwargs)`` in a constructor's source. Return None if it makes no such call."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(constructor)))
    except (OSError, TypeError, SyntaxError):  # without its source, it is taken to hand everything on
        return _ParentCall()
    for node in ast.walk(tree):
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "__init__"):
            continue
        if any(keyword.arg is None for keyword in node.keywords):
            positional = [arg for arg in node.args if not isinstance(arg, ast.Starred) and ast.unparse(arg) != "self"]
            return _ParentCall(len(positional), frozenset(keyword.arg for keyword in node.keywords if keyword.arg))
    return None


def _resolved(annotation: Any, module: str) -> Any:
    """Return an annotation as a type, also if its module postpones annotations."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, vars(sys.modules[module]))["value"]
    except (NameError, TypeError, KeyError, AttributeError):
        return annotation
