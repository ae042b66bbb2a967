"""Public names that are imported on first use, so that ``dclfw --help`` does not wait for torch."""

import ast
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def lazy_names(
    package: str, file: str, modules: Sequence[str] = ()
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__all__``, ``__getattr__`` and ``__dir__``.

    The imports under ``TYPE_CHECKING`` in its ``file`` are the one list of its names: type checkers follow them, and
    this reads them. ``modules`` names its public submodules.
    """
    homes = {
        alias.name: node.module
        for block in ast.parse(Path(file).read_text(encoding="utf-8")).body
        for node in (block.body if isinstance(block, ast.If) else ())
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }

    def find(name: str) -> Any:
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return getattr(importlib.import_module(homes[name]), name)

    return sorted(homes), find, lambda: [*sorted(homes), *modules]
