"""Parts written as calls, such as ``LookAlike(k=9, within=Neighborhood(5))``. They are parsed, never run."""

import ast
import re
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.config.registry import find_class
from dclfw.core.component import Component

_WORDS = {"true": True, "false": False, "null": None}
# Text in quotes, or else a whole word with any punctuation of a model's name or a path, unless it is called.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w./:~@+-])(?P<word>[\w./~][\w./:~@+-]*+)(?!\s*\()""")
_NUMBER = re.compile(r"[\d._]+([eE][-+]?\d+)?:?")


def is_call(value: object) -> bool:
    """Tell whether ``value`` is text that begins with a name and a parenthesis."""
    return isinstance(value, str) and re.match(r"\s*[A-Za-z_][\w.]*\(", value) is not None


def parse_call(text: str) -> dict[str, Any]:
    """Return the call in ``text`` as ``{"class_path": name, **arguments}``."""
    try:
        call = ast.parse(_TOKEN.sub(_quoted, text.strip()), mode="eval").body
        if isinstance(call, ast.Call):
            return _call(call)
    except UserError:
        raise
    except (SyntaxError, ValueError, RecursionError):
        pass
    raise UserError(f'Cannot read {text}. Write a name with plain arguments, such as "Neighborhood(size=3)".')


def _quoted(token: re.Match[str]) -> str:
    """Put quotes around a word such as ``facebook/dinov2-small``, which Python would take for arithmetic."""
    word = token["word"]
    return token[0] if word is None or word.isidentifier() or _NUMBER.fullmatch(word) else repr(word)


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id, node.id)
    if isinstance(node, ast.Call):
        return _call(node)
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    return ast.literal_eval(node)


def _call(node: ast.Call) -> dict[str, Any]:
    name = ast.unparse(node.func)
    if not re.fullmatch(r"[\w.]+", name):
        raise ValueError(f"{name} is not a name.")
    part: dict[str, Any] = {"class_path": name}
    if node.args:
        parameters = list(parameters_of(find_class(name, Component, name)))
        if len(node.args) > len(parameters):
            raise UserError(
                f"{name} takes {len(parameters)} argument(s), not {len(node.args)}. See `dclfw plugins {name}`."
            )
        for parameter, argument in zip(parameters, node.args, strict=False):
            part[parameter] = _value(argument)
    for keyword in node.keywords:
        if keyword.arg is None:
            raise ValueError("A mapping cannot be unpacked.")
        part[keyword.arg] = _value(keyword.value)
    return part
