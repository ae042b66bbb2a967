"""What a run's saved config may ask for. It may be a stranger's, and nobody reads it before passing it on."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.files import read_text
from dclfw.storage.cache import cache_dir

_ALWAYS = ("dclfw", "lightning.pytorch", "lightning.fabric")
_BESIDE_A_SAVED_CONFIG = ("checkpoints", "history.json", "metrics.csv")
_REFERENCE = re.compile(r"(?<!\\)(\\\\)*\$\{")  # a `${` that is not escaped
_importable: ContextVar[Collection[str] | None] = ContextVar("importable", default=None)


def is_saved_config(path: Path) -> bool:
    """Tell whether ``path`` is the config of a run directory."""
    return path.name == "config.yaml" and any((path.parent / name).exists() for name in _BESIDE_A_SAVED_CONFIG)


def check_saved(config: dict[str, Any], path: Path, named: Collection[str]) -> None:
    """Refuse a saved config that would read the environment or another file, or load a plugin that was never named."""
    referring = [key for key, text in _texts(config) if _REFERENCE.search(text) or key == "extends"]
    referring += [key for key in ("overlay", "overlays") if key in config]
    if referring:
        raise UserError(
            f"{path} is a run's saved config, and may not refer elsewhere as its '{referring[0]}' does. Remove that."
        )
    # A plugin that is named again, perhaps in a new place, takes the place of the saved one.
    named_again = {Path(name).name for name in named}
    config["plugins"] = [name for _, name in _texts(config.get("plugins")) if Path(name).name not in named_again]
    for name in config["plugins"]:
        if name not in remembered():
            raise _refusal(name)


def remember(names: Iterable[str]) -> None:
    """Note plugin files and modules that the user named, so that the configs of their own runs may name them again."""
    new_names = {name for name in names if "\n" not in name} - remembered()
    if not new_names:
        return
    with suppress(OSError):  # then they have to be named again, which the error says
        cache_dir().mkdir(parents=True, exist_ok=True)
        with (cache_dir() / "plugins.txt").open("a", encoding="utf-8") as file:
            file.writelines(f"{name}\n" for name in sorted(new_names))


def remembered() -> set[str]:
    """Return the plugin files and modules that the user has named before."""
    path = cache_dir() / "plugins.txt"
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in a folder that cannot be read)
        return set()
    return set(read_text(path).splitlines())


@contextmanager
def importing_only(modules: Collection[str] | None) -> Iterator[None]:
    """In the block, a config can name classes of dclfw, Lightning and ``modules`` alone. None allows any."""
    token = _importable.set(modules)
    try:
        yield
    finally:
        _importable.reset(token)


def allow_import(module: str, always: Collection[str] = _ALWAYS) -> None:
    """Refuse ``module`` if a saved config may not name it. From any other config, remember that it was named."""
    if _importable.get() is not None:
        check_allowed(module, always)
    elif not _is_within(module, always) and not module.startswith("dclfw_plugin_"):
        remember([module])


def allow_name(path: str, defined_in: str) -> None:
    """Refuse a dotted name that stands for something of a module that a saved config may not use.

    An allowed module may have imported it from any other. From any other config, remember this very name.
    """
    names = _importable.get()
    if names is not None:
        if path not in names:
            check_allowed(defined_in)
    elif not _is_within(defined_in, (*_ALWAYS, path.rpartition(".")[0])) and not path.startswith("dclfw_plugin_"):
        remember([path])


def check_allowed(module: str, always: Collection[str] = _ALWAYS) -> None:
    """Refuse ``module`` if a saved config is being read, and may not use what is defined there."""
    modules = _importable.get()
    if modules is not None and not _is_within(module, (*always, *modules)):
        raise _refusal(module)


def _is_within(module: str, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _refusal(plugin: str) -> UserError:
    return UserError(
        f"A run's saved config asks to import {plugin}, which you have never named. To allow it, use --plugins."
    )


def _texts(node: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in a config, after the last key on the way to it."""
    if isinstance(node, dict):
        for name, child in node.items():
            yield from _texts(child, str(name))
    elif isinstance(node, list):
        for child in node:
            yield from _texts(child, key)
    elif isinstance(node, str):
        yield key, node
