"""Fingerprints of the user's own code in a run. Comments, docstrings and layout do not count."""

import ast
import hashlib
import importlib.util
import inspect
import json
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dclfw.core.component import Component

_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


def code_of(plugins: Sequence[str], parts: Iterable[object]) -> dict[str, str]:
    """Return a digest for each plugin, each module of the user's that those import, and each class of ``parts``.

    A class that is in no plugin counts alone, so that the rest of its script or notebook may change.
    """
    loaded = {getattr(module, "__file__", None): module for module in list(sys.modules.values())}
    modules = [module for name in plugins if (module := loaded.get(name) or sys.modules.get(name))]
    pending = {module.__name__: Path(module.__file__) for module in modules if module.__file__}
    files: dict[str, Path] = {}
    while pending:
        name, path = pending.popitem()
        if path.suffix == ".py" and name not in files:
            files[name] = path
            pending |= {used: file for used in _imports(name, path) if (file := _users_file(used))}
    found = {f"the plugin {_name(name)}": _digest([path.read_bytes()]) for name, path in files.items()}
    for cls in {base for part in parts for base in type(part).__mro__}:
        is_own = cls.__module__ == "__main__" or issubclass(cls, Component) or _users_file(cls.__module__)
        if is_own and cls.__module__ not in files and not cls.__module__.startswith("dclfw."):
            with suppress(OSError, SyntaxError, TypeError):  # as for a class that was typed at the prompt
                found[f"the class {cls.__name__}"] = _digest(_members(cls))
    return found


def _members(cls: type) -> Iterator[str]:
    """Yield the source of a class's methods and constants. That of the class itself is lost in another process."""
    for name, value in sorted(vars(cls).items()):
        function = next(filter(None, (getattr(value, key, None) for key in ("__func__", "fget", "func"))), value)
        if inspect.isfunction(function):
            yield textwrap.dedent(inspect.getsource(function))
        elif not name.startswith("__") and isinstance(value, str | int | float | tuple | list | dict):
            yield f"{name} = {json.dumps(value, default=lambda item: type(item).__name__)!r}"


def _imports(module: str, path: Path) -> Iterator[str]:
    """Yield every name that an import statement in the file could stand for, also one inside a function."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else None
            parent = ".".join(filter(None, (above, node.module)))
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _users_file(module: str) -> Path | None:
    """Return the file of a module that is the user's own and not a library's. Nothing is imported for it."""
    top, *inner = module.split(".")
    try:
        spec = None if top in ("dclfw", "__main__") else importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    stems = [Path(folder, *inner) for folder in spec.submodule_search_locations or () if inner]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    path = next((file.resolve() for file in (files if inner else [Path(spec.origin or "")]) if file.is_file()), None)
    return None if path is None or "site-packages" in path.parts or any(map(path.is_relative_to, _INSTALLED)) else path


def _name(module: str) -> str:
    return module.removeprefix("dclfw_plugin_") + ".py" * ("." not in module)


def _digest(sources: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for tree in map(ast.parse, sources):
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [statement for statement in body if not _is_text(statement)]
        digest.update(ast.unparse(tree).encode())
    return digest.hexdigest()[:16]


def _is_text(statement: Any) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
