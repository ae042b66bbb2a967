"""Parts written as calls, such as ``LookAlike(k=9, within=Neighborhood(5))``. They are parsed, never run."""

import ast
import re
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.config.registry import find_class
from dclfw.core.component import Component

_WORDS = {"true": True, "false": False, "null": None}


def is_call(value: object) -> bool:
    return isinstance(value, str) and re.match(r"\s*[A-Za-z_][\w.]*\(", value) is not None


def parse_call(text: str) -> dict[str, Any]:
    """Return the call in ``text`` as ``{"class_path": name, **arguments}``."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if isinstance(call, ast.Call):
            return _value(call)
    except UserError:
        raise
    except (SyntaxError, ValueError, RecursionError):
        pass
    raise UserError(f'Cannot read {text}. Write a name with plain arguments, such as "Neighborhood(size=3)".')


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id, node.id)
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    name = ast.unparse(node.func)
    if not re.fullmatch(r"[\w.]+", name) or any(keyword.arg is None for keyword in node.keywords):
        raise ValueError(name)
    names = list(parameters_of(find_class(name, Component, name))) if node.args else []
    if len(node.args) > len(names):
        raise UserError(f"{name} takes {len(names)} argument(s), not {len(node.args)}. See `dclfw plugins {name}`.")
    given = [*zip(names, node.args, strict=False), *((keyword.arg, keyword.value) for keyword in node.keywords)]
    return {"class_path": name, **{str(key): _value(value) for key, value in given}}
