"""What a run's saved config may ask for. It may be a stranger's, and nobody reads it before passing it on."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jsonargparse
from jsonargparse._common import parsing_settings

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.storage.cache import cache_dir

_ALWAYS = ("dclfw", "lightning.pytorch", "lightning.fabric")
_REFERENCE = re.compile(r"(?<!\\)(\\\\)*\$\{")
_importable: ContextVar[Collection[str] | None] = ContextVar("importable", default=None)


def is_saved_config(path: Path) -> bool:
    """Tell whether ``path`` is the config of a run directory."""
    return path.name == "config.yaml" and any((path.parent / name).exists() for name in ("checkpoints", "metrics.csv"))


def check_saved(config: dict[str, Any], path: Path, named: Collection[str]) -> None:
    """Refuse a saved config that would read the environment or another file, or load a plugin that was never named."""
    referring = [key for key, value in _leaves(config) if _REFERENCE.search(value) or key == "extends"]
    for key in (*referring, *config.keys() & {"overlay", "overlays"}):
        raise UserError(
            f"{path} is a run's saved config, and may not refer elsewhere as its '{key}' does. Remove that."
        )
    # A plugin that is named again, perhaps in a new place, takes the place of the saved one.
    again = {Path(name).name for name in named}
    config["plugins"] = [name for _, name in _leaves(config.get("plugins")) if Path(name).name not in again]
    if unknown := [name for name in config["plugins"] if name not in remembered()]:
        raise _refusal(unknown[0])


def remember(names: Iterable[str]) -> None:
    """Note plugin files and modules that the user named, so that the configs of their own runs may name them again."""
    if new := sorted({name for name in names if "\n" not in name} - remembered()):
        with suppress(OSError):  # then they have to be named again, which the error says
            cache_dir().mkdir(parents=True, exist_ok=True)
            with (cache_dir() / "plugins.txt").open("a", encoding="utf-8") as file:
                file.writelines(f"{name}\n" for name in new)


def remembered() -> set[str]:
    """Return the plugin files and modules that the user has named before."""
    path = cache_dir() / "plugins.txt"
    return set(read_text(path).splitlines()) if os.path.isfile(path) else set()  # noqa: PTH113


@contextmanager
def importing_only(modules: Collection[str] | None) -> Iterator[None]:
    """In the block, a config can name classes of dclfw, Lightning and ``modules`` alone. None allows any."""
    token, before = _importable.set(modules), dict(parsing_settings)
    try:
        if modules is not None:
            allowed = [name for name in (*_ALWAYS, *modules) if re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", name)]
            jsonargparse.set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=allowed)
        yield
    finally:
        _importable.reset(token)
        parsing_settings.update(before)  # jsonargparse has no public way to undo them


def allow_import(module: str, always: Collection[str] = _ALWAYS) -> None:
    """Refuse ``module`` if a saved config may not name it. From any other config, remember that it was named."""
    modules = _importable.get()
    if any(f"{module}.".startswith(f"{name}.") for name in (*always, *(modules or ()))):
        return
    if modules is not None:
        raise _refusal(module)
    if not module.startswith("dclfw_plugin_"):
        remember([module])


def _refusal(plugin: str) -> UserError:
    return UserError(
        f"A run's saved config asks to import {plugin}, which you have never named. To allow it, use --plugins."
    )


def _leaves(node: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for name, child in node.items():
            yield from _leaves(child, str(name))
    elif isinstance(node, list):
        for child in node:
            yield from _leaves(child, key)
    elif isinstance(node, str):
        yield key, node
