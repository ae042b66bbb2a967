"""Loading plugins, and finding classes by name."""

import importlib
import importlib.metadata
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import nn

import dclfw
from dclfw.base.errors import UserError, did_you_mean, log
from dclfw.config.trust import allow_import, remember, remembered
from dclfw.core import blueprint
from dclfw.core.component import class_path, subclasses

ENTRY_POINTS = "dclfw.plugins"


def load_plugins(names: Sequence[str]) -> list[str]:
    """Import the built-in parts, the installed plugins, and these files or modules. Return the names to save."""
    for name in dclfw.__all__:  # type: ignore[attr-defined]
        getattr(dclfw, name)
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry_point.load()
        except Exception as error:
            log.warning("The installed plugin '%s' failed to load and is left out: %r", entry_point.name, error)
    loaded: dict[str, str] = {}
    for name in names:
        if name.endswith(".py") or "/" in name:
            path = Path(name).expanduser().resolve()
            # The module's name goes into checkpoints, so it must not depend on where the file is.
            module = "dclfw_plugin_" + re.sub(r"\W", "_", path.stem, flags=re.ASCII)
            if loaded.setdefault(module, str(path)) != str(path):
                raise UserError(f"The plugins {loaded[module]} and {path} have the same file name. Rename one.")
            _import_file(path, module)
        else:
            _import_module(name)
            loaded[name] = name
    for value in (value for module in loaded for value in vars(sys.modules[module]).values()):
        if isinstance(value, type) and issubclass(value, nn.Module):
            blueprint.trust(value)
    remember(loaded.values())
    return list(loaded.values())


def plugin_modules() -> set[str]:
    """Return the modules that plugins were loaded as, and those that the user has named before."""
    installed = {entry_point.module for entry_point in importlib.metadata.entry_points(group=ENTRY_POINTS)}
    return {*installed, *remembered(), *(name for name in sys.modules if name.startswith("dclfw_plugin_"))}


def classes_of(base: type) -> list[type]:
    """Return the public classes that can stand where ``base`` is asked for, by name."""
    found: set[type] = {cls for cls in subclasses(base) if not cls.__name__.startswith("_") and _is_current(cls)}
    return sorted(found, key=lambda cls: (cls.__name__, cls.__module__))


def find_class(name: str, base: type, key: str) -> type:
    """Find the subclass of ``base`` with this short or dotted name. ``key`` says where the config asks for it."""
    module, _, short = name.rpartition(".")
    any_network = base is dclfw.Encoder
    if module:
        allow_import(module)
        found = getattr(sys.modules.get(module) or _import_module(module), short, None)
        if isinstance(found, type) and issubclass(found, nn.Module if any_network else base):
            return found
        raise UserError(f"{key}: {name} is not a {base.__name__} class. See `dclfw plugins`.")
    known = classes_of(base)
    known += [cls for cls in blueprint.own_classes() if any_network and _is_current(cls) and cls not in known]
    matches = [cls for cls in known if cls.__name__ == name]
    if len(matches) > 1:
        raise UserError(f"{key}: '{name}' is ambiguous. Write one of {', '.join(map(class_path, matches))}.")
    if not matches:
        hint = did_you_mean(name, (cls.__name__ for cls in known if cls is not base or len(known) == 1))
        raise UserError(f"{key}: there is no {base.__name__} '{name}'. {hint} Load your own with --plugins FILE.")
    return matches[0]


def _is_current(cls: type) -> bool:
    """Tell whether a class can be imported, which one in a function or in a replaced plugin file cannot."""
    return getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls


def _import_file(path: Path, name: str) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None:
        raise UserError(f"The plugin {path} is not a Python file that exists. Check --plugins.")
    source, known = path.read_bytes(), sys.modules.get(name)
    if getattr(known, "__file__", None) == str(path) and getattr(known, "__source__", source) == source:
        return
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    vars(module)["__source__"] = source  # so that a file which is edited between two calls is loaded again
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbors
    try:
        with _blaming(str(path)):
            exec(compile(source, path, "exec"), vars(module))
    except UserError:
        del sys.modules[name]
        raise


def _import_module(name: str) -> object:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as `python -m dclfw` would have it
    with _blaming(name):
        return importlib.import_module(name)


@contextmanager
def _blaming(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        raise UserError(f"The plugin {plugin} failed to load{place}: {type(error).__name__}: {error}") from error
