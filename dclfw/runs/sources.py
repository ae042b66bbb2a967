"""Fingerprints of the user's own code in a run. Comments, docstrings and layout do not count."""

import ast
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from dclfw.component import Component

_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


def code_of(plugins: Sequence[str], parts: Iterable[object]) -> dict[str, str]:
    """Return a digest for each plugin, each module of the user's that those import, and each class of ``parts``.

    A class that is in no plugin counts alone, so that the rest of its script or notebook may change.
    """
    loaded = {getattr(module, "__file__", None): module for module in list(sys.modules.values())}
    pending = [module for name in plugins if (module := loaded.get(name) or sys.modules.get(name))]
    modules: set[ModuleType] = set()
    while pending:
        modules.add(module := pending.pop())
        pending += {used for used in _imports(module) if _is_the_users(used)} - modules
    found = {
        f"the plugin {_name(module)}": _digest([Path(module.__file__).read_bytes()])
        for module in modules
        if module.__file__ and module.__file__.endswith(".py")
    }
    for cls in {base for part in parts for base in type(part).__mro__}:
        home = sys.modules.get(cls.__module__)
        is_own = not cls.__module__.startswith("dclfw.") and (issubclass(cls, Component) or _is_the_users(home))
        if (is_own or cls.__module__ == "__main__") and home not in modules:
            with suppress(OSError, SyntaxError):  # as for a class that was typed at the prompt
                methods = (value for value in vars(cls).values() if inspect.isfunction(value))
                found[f"the class {cls.__name__}"] = _digest(textwrap.dedent(inspect.getsource(f)) for f in methods)
    return found


def _imports(module: ModuleType) -> list[ModuleType]:
    """Return the loaded modules that the source of ``module`` names in an import statement."""
    names: list[str] = []
    is_source = str(module.__file__).endswith(".py")
    for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())) if is_source else ():
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = (module.__package__ or "").rsplit(".", node.level - 1)[0] if node.level else None
            parent = ".".join(filter(None, (package, node.module)))
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return [sys.modules[name] for name in names if name in sys.modules]


def _is_the_users(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    if module is None or not file or module.__name__.partition(".")[0] in ("dclfw", "__main__"):
        return False
    path = Path(file).resolve()
    return path.is_file() and "site-packages" not in path.parts and not any(map(path.is_relative_to, _INSTALLED))


def _name(module: ModuleType) -> str:
    return module.__name__.removeprefix("dclfw_plugin_") + ".py" * ("." not in module.__name__)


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
