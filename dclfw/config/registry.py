"""Loading plugins, and finding classes by name."""

import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from dclfw.base.errors import UserError, did_you_mean, log
from dclfw.config.trust import allow_import, allow_name, check_allowed, remember, remembered
from dclfw.core import blueprint
from dclfw.core.component import class_path, public_classes, subclasses
from dclfw.encoders.base import Encoder

ENTRY_POINTS = "dclfw.plugins"
_FILE_PREFIX = "dclfw_plugin_"


def load_plugins(names: Sequence[str]) -> list[str]:
    """Import the built-in parts, the installed plugins, and these files or modules. Return the names to save."""
    public_classes()
    for entry_point in _installed_plugins():
        try:
            entry_point.load()
        except Exception as error:
            log.warning("The installed plugin '%s' failed to load and is left out: %r", entry_point.name, error)
    sources: dict[str, str] = {}  # the file or the name of each module
    for name in names:
        if name.endswith(".py") or "/" in name:
            path = Path(name).expanduser().resolve()
            # The module's name goes into checkpoints, so it must not depend on where the file is.
            module = _FILE_PREFIX + re.sub(r"\W", "_", path.stem, flags=re.ASCII)
            if sources.setdefault(module, str(path)) != str(path):
                raise UserError(f"The plugins {sources[module]} and {path} have the same file name. Rename one.")
            _import_file(path, module)
        else:
            _import_module(name)
            sources[name] = name
    for module in sources:
        _trust_networks(sys.modules[module])
    remember(sources.values())
    return list(sources.values())


def plugin_modules() -> set[str]:
    """Return the modules that plugins were loaded as, and those that the user has named before."""
    installed = {entry_point.module for entry_point in _installed_plugins()}
    from_files = {name for name in sys.modules if name.startswith(_FILE_PREFIX)}
    return installed | from_files | remembered()


def classes_of(base: type) -> list[type]:
    """Return the public classes that can stand where ``base`` is asked for, in the order of their names."""
    classes: set[type] = {cls for cls in subclasses(base) if not cls.__name__.startswith("_") and _is_current(cls)}
    return sorted(classes, key=lambda cls: (cls.__name__, cls.__module__))


def find_class(name: str, base: type, key: str) -> type:
    """Find the subclass of ``base`` with this short or dotted name. ``key`` says where the config asks for it."""
    if "." not in name:
        cls = _find_by_short_name(name, base, key)
        check_allowed(cls.__module__)
        return cls
    named = import_object(name, key)
    if isinstance(named, type) and issubclass(named, nn.Module if base is Encoder else base):
        return named
    raise UserError(f"{key}: {name} is not a {base.__name__} class. See `dclfw plugins`.")


def import_object(path: str, key: str) -> Any:
    """Return what a dotted name in a config stands for. Each import that a config's value asks for is made here."""
    owner_name, _, name = path.rpartition(".")
    allow_import(owner_name)
    owner = _module_or_class(owner_name)
    try:
        named = getattr(owner, name)
    except AttributeError:
        raise UserError(f"{key}: {owner_name} has no '{name}'. See `dclfw plugins`.") from None
    if inspect.isclass(owner):
        allow_name(path, owner.__module__)
    if (inspect.isclass(named) or inspect.isroutine(named)) and not inspect.ismethoddescriptor(named):
        allow_name(path, str(named.__module__))
    return named


def already_imported(path: str) -> Any:
    """Return what a dotted name stands for if that takes no import, and otherwise None."""
    module_name, _, name = path.rpartition(".")
    module = sys.modules.get(module_name)
    return None if module is None else vars(module).get(name)


def shortest_path(cls: type) -> str:
    """Return the dotted name of a class in the outermost package that exports it."""
    parts = cls.__module__.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        if package in sys.modules and vars(sys.modules[package]).get(cls.__name__) is cls:
            return f"{package}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__name__}"


def _module_or_class(path: str) -> ModuleType | type:
    """Import a module, or a class whose method is asked for, as in ``torch.Tensor.abs``."""
    if path in sys.modules:
        return sys.modules[path]
    package = path.rpartition(".")[0]
    if package:
        _import_module(package)
    cls = already_imported(path)
    return cls if isinstance(cls, type) else _import_module(path)


def _find_by_short_name(name: str, base: type, key: str) -> type:
    known = classes_of(base)
    if base is Encoder:  # a plugin's plain network is wrapped as one
        known += [cls for cls in blueprint.own_classes() if _is_current(cls) and cls not in known]
    named = [cls for cls in known if cls.__name__ == name]
    # A file that is both imported and named as a plugin defines its classes twice. The plugin's are the newer ones.
    named.sort(key=lambda cls: cls.__module__.startswith(_FILE_PREFIX))
    matches = list({_source_of(cls): cls for cls in named}.values())
    if len(matches) > 1:
        raise UserError(f"{key}: '{name}' is ambiguous. Write one of {', '.join(map(class_path, matches))}.")
    if not matches:
        suggestion = did_you_mean(name, [cls.__name__ for cls in known if cls is not base] or [base.__name__])
        raise UserError(f"{key}: there is no {base.__name__} '{name}'. {suggestion} Load your own with --plugins FILE.")
    return matches[0]


def _source_of(cls: type) -> Path | str:
    """Return the file that defines a class, or else its module's name."""
    file = getattr(sys.modules[cls.__module__], "__file__", None)
    return cls.__module__ if file is None else Path(file).resolve()


def _is_current(cls: type) -> bool:
    """Tell whether a class can be imported, which one in a function or in a replaced plugin file cannot."""
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls


def _installed_plugins() -> importlib.metadata.EntryPoints:
    """Return the installed plugins. The search reads all packages' metadata, so it is repeated only on a change."""
    folders = tuple((folder, Path(folder).stat().st_mtime_ns) for folder in sys.path if os.access(folder, os.F_OK))
    return _entry_points_in(folders)


@functools.lru_cache(maxsize=8)
def _entry_points_in(folders: tuple[tuple[str, int], ...]) -> importlib.metadata.EntryPoints:
    """Search for the plugins. ``folders``, which is ``sys.path`` with its times of change, is only the cache's key."""
    return importlib.metadata.entry_points(group=ENTRY_POINTS)


def _trust_networks(module: ModuleType) -> None:
    """Let checkpoints be rebuilt with the networks of a plugin."""
    for value in vars(module).values():
        if isinstance(value, type) and issubclass(value, nn.Module):
            blueprint.trust(value)


def _import_file(path: Path, name: str) -> None:
    """Run a file as the module ``name``, unless that has been done since the file was last edited."""
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None:
        raise UserError(f"The plugin {path} is not a Python file that exists. Check --plugins.")
    source = path.read_bytes()
    loaded = vars(sys.modules[name]) if name in sys.modules else {}
    if loaded.get("__file__") == str(path) and loaded.get("__source__", source) == source:
        return
    module = importlib.util.module_from_spec(spec)
    vars(module)["__source__"] = source
    sys.modules[name] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbors
    try:
        with _blaming(str(path)):
            exec(compile(source, path, "exec"), vars(module))
    except UserError:
        del sys.modules[name]
        raise


def _import_module(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as `python -m dclfw` would have it
    with _blaming(name):
        return importlib.import_module(name)


@contextmanager
def _blaming(plugin: str) -> Iterator[None]:
    """Turn an exception in the block into a ``UserError`` that names the plugin and its line."""
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        raise UserError(f"The plugin {plugin} failed to load{place}: {type(error).__name__}: {error}") from error
