"""Reading the parameters of a constructor, with those that it hands on to its parents."""

import ast
import collections.abc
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
    defaults: tuple[tuple[str, Any], ...] = ()
    """The names and values of its calls ``kwargs.setdefault(name, value)``."""
    may_fill_any: bool = False
    """Whether it adds to ``kwargs`` in a way that only running it would show."""


def parameters_of(target: Callable[..., Any]) -> Parameters:
    """Return the parameters of a class or a function by name, with their types resolved.

    A constructor that hands ``**kwargs`` on also has those of its parents' parameters that it does not fill in itself.
    If it may give them values of its own, as in ``**{"size": 9, **kwargs}``, they have no known default.
    """
    return _cached_parameters(target)


def hint_of(parameter: inspect.Parameter) -> Any:
    """Return a parameter's hint. One without a hint takes anything, but prefers the type of its default."""
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if parameter.default is None or parameter.default is parameter.empty:
        return Any
    return type(parameter.default) | Any


def result_hint(function: Callable[..., Any]) -> Any:
    """Return the hint of what a function returns."""
    return _resolved(inspect.signature(function).return_annotation, function.__module__)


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
    if not declared or declared[-1].kind != inspect.Parameter.VAR_KEYWORD:
        return parameters
    call = _parent_call(constructor, declared[-1].name)
    if call is None:
        return parameters
    inherited = list(_constructor_parameters(tuple(parents)).values())
    for parameter in inherited[call.positional :]:
        if parameter.name not in call.keywords:
            parameters.setdefault(parameter.name, _as_handed_on(parameter, call))
    return parameters


def _as_handed_on(parameter: inspect.Parameter, call: _ParentCall) -> inspect.Parameter:
    """Return a parent's parameter with the default that it has when it is reached through ``call``."""
    if call.may_fill_any:
        return parameter.replace(annotation=hint_of(parameter), default=parameter.empty)
    return parameter.replace(default=dict(call.defaults).get(parameter.name, parameter.default))


def _named(declared: list[inspect.Parameter], module: str) -> Parameters:
    """Return the parameters other than ``*args`` and ``**kwargs``, with their hints resolved in ``module``."""
    return {
        parameter.name: parameter.replace(annotation=_resolved(parameter.annotation, module))
        for parameter in declared
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


@functools.cache
def _parent_call(constructor: Callable[..., None], kwargs: str) -> _ParentCall | None:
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
            keywords = frozenset(keyword.arg for keyword in node.keywords if keyword.arg)
            unpacked = [ast.unparse(keyword.value) for keyword in node.keywords if keyword.arg is None]
            defaults = _defaults_set_in(tree, kwargs)
            if defaults is None or unpacked != [kwargs]:
                return _ParentCall(len(positional), keywords, may_fill_any=True)
            return _ParentCall(len(positional), keywords, tuple(defaults.items()))
    return None


def _defaults_set_in(tree: ast.Module, kwargs: str) -> dict[str, Any] | None:
    """Return the literals that a constructor always sets as defaults in ``kwargs``, or None if it may add others."""
    defaults: dict[str, Any] = {}
    (constructor,) = tree.body
    for statement in ast.iter_child_nodes(constructor):
        call = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(call, ast.Call) and ast.unparse(call.func) == f"{kwargs}.setdefault":
            try:
                name, value = map(ast.literal_eval, call.args)
            except ValueError:
                return None
            defaults.setdefault(name, value)
        elif any(_may_add_to(node, kwargs) for node in ast.walk(statement)):
            return None
    return defaults


def _may_add_to(node: ast.AST, kwargs: str) -> bool:
    """Tell whether a node uses ``kwargs`` for more than reading it, unpacking it or taking an entry out."""
    if not any(isinstance(child, ast.Name) and child.id == kwargs for child in ast.iter_child_nodes(node)):
        return False
    if isinstance(node, ast.keyword):
        return node.arg is not None
    if isinstance(node, ast.Attribute):
        return node.attr not in ("get", "pop", "keys", "values", "items", "copy")
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store)
    return not isinstance(node, ast.Compare)


def _resolved(annotation: Any, module: str) -> Any:
    """Return an annotation as a type, also if its module postpones annotations."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        # Many modules import `Callable` and its like for a type checker only.
        names = {**vars(collections.abc), **vars(sys.modules[module])}
        return typing.get_type_hints(holder, names)["value"]
    except (NameError, TypeError, KeyError, AttributeError):
        return annotation
