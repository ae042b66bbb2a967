"""Fingerprints of the user's own code in a run. Comments, docstrings and layout do not count."""

import ast
import dis
import hashlib
import importlib.util
import inspect
import json
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType

from dclfw.core.component import Component

_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


def code_of(plugins: Sequence[str], parts: Iterable[object]) -> dict[str, str]:
    """Return a digest for each plugin, each module of the user's that those import, and each class of ``parts``.

    A class that is in no plugin counts with the functions and constants that it names, so that the rest of its script
    or notebook may change.
    """
    files = _plugin_files(plugins)
    digests = {_title(module): digest_of_code([path.read_bytes()]) for module, path in files.items()}
    for cls in users_classes(parts):
        if cls.__module__ not in files:
            _add_with_globals(digests, f"the class {cls.__name__}", cls)
    return digests


def plugin_sources(plugins: Sequence[str]) -> dict[str, bytes]:
    """Return the source of each plugin and each module that it imports, under the keys of :func:`code_of`."""
    return {_title(module): path.read_bytes() for module, path in _plugin_files(plugins).items()}


def users_classes(parts: Iterable[object]) -> list[type]:
    """Return the user's own classes among those of ``parts`` and their bases, in the order of their names."""
    classes = {base for part in parts for base in type(part).__mro__}
    return sorted(filter(_is_users_class, classes), key=lambda cls: (cls.__module__, cls.__qualname__))


def functions_of(cls: type) -> list[FunctionType]:
    """Return the methods and properties that a class defines itself."""
    members = [_undecorated(value) for _, value in sorted(vars(cls).items())]
    return [member for member in members if inspect.isfunction(member)]


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's compiled code, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner_code(constant)


def _add_with_globals(digests: dict[str, str], title: str, defined: type | FunctionType) -> None:
    """Add the digest of a class or a function, and those of the user's functions, classes and constants in its code."""
    if title in digests:
        return
    try:
        digests[title] = digest_of_code(_members(defined) if isinstance(defined, type) else [_source_of(defined)])
    except (OSError, SyntaxError, TypeError):  # as for a class that was typed at the prompt
        return
    for function in functions_of(defined) if isinstance(defined, type) else [defined]:
        for name, value in _globals_in(inspect.unwrap(function)):
            if isinstance(value, str | int | float | tuple):  # a list or a dict may well be a log of the run
                digests[f"the constant {name}"] = digest_of_code([f"_ = {_as_json(value)!r}"])
            elif isinstance(value, type | FunctionType) and _is_users_module(value.__module__):
                kind = "class" if isinstance(value, type) else "function"
                _add_with_globals(digests, f"the {kind} {value.__name__}", value)


def _globals_in(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yield the global values that a function of the user's reads, and what it may take from the user's modules."""
    if not _is_users_module(function.__module__):
        return
    steps = [step for code in with_inner_code(function.__code__) for step in dis.get_instructions(code)]
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    names -= {step.argval for step in steps if step.opname == "STORE_GLOBAL"}  # a counter is no constant
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for name in sorted(names & function.__globals__.keys() - {"__name__", "__file__"}):
        value = function.__globals__[name]
        if not inspect.ismodule(value):
            yield name, value
        elif _is_users_module(value.__name__):
            yield from ((f"{name}.{key}", vars(value)[key]) for key in sorted(attributes & vars(value).keys()))


def _plugin_files(plugins: Sequence[str]) -> dict[str, Path]:
    """Return the source files of the plugins, and of all the user's modules that they import, by module name."""
    if not plugins:
        return {}
    modules_by_file = {getattr(module, "__file__", None): module for module in list(sys.modules.values())}
    pending = {}
    for plugin in plugins:  # each is the path of a file, or the name of a module
        module = modules_by_file.get(plugin) or sys.modules.get(plugin)
        if module is not None and module.__file__:
            pending[module.__name__] = Path(module.__file__)
    files: dict[str, Path] = {}
    while pending:
        name, path = pending.popitem()
        if path.suffix != ".py" or name in files:
            continue
        files[name] = path
        for imported in _imports(name, path):
            if file := _users_file(imported):
                pending[imported] = file
    return files


def _is_users_class(cls: type) -> bool:
    """Tell whether a class is from the user's script or modules, or is a component from any package but dclfw."""
    if cls.__module__.startswith("dclfw."):
        return False
    return issubclass(cls, Component) or _is_users_module(cls.__module__)


def _is_users_module(module: str | None) -> bool:
    if module is None:
        return False
    return module == "__main__" or _users_file(module) is not None


def _members(cls: type) -> Iterator[str]:
    """Yield the source of a class's methods and constants. The class's own source is lost in another process."""
    for name, value in sorted(vars(cls).items()):
        function = _undecorated(value)
        if inspect.isfunction(function):
            yield _source_of(function)
        elif not name.startswith("__") and isinstance(value, str | int | float | tuple | list | dict):
            yield f"{name} = {_as_json(value)!r}"


def _source_of(function: FunctionType) -> str:
    return textwrap.dedent(inspect.getsource(function))


def _as_json(constant: object) -> str:
    return json.dumps(constant, default=lambda item: type(item).__name__, skipkeys=True)


def _undecorated(member: object) -> object:
    """Return the function within a static method, a class method or a property of any kind, or else the member."""
    for attribute in ("__func__", "fget", "func"):
        if function := getattr(member, attribute, None):
            return function
    return member


def _imports(module: str, path: Path) -> Iterator[str]:
    """Yield every name that an import statement in the file could stand for, also one inside a function."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = _origin_of(node, package)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _origin_of(statement: ast.ImportFrom, package: str) -> str:
    """Return the absolute name of the module that a ``from`` statement within ``package`` imports from."""
    if not statement.level:
        return statement.module or ""
    above = package.rsplit(".", statement.level - 1)[0]
    return ".".join(name for name in (above, statement.module) if name)


def _users_file(module: str) -> Path | None:
    """Return the file of a module that is the user's own and not a library's, or else None."""
    for file in _possible_files(module):
        if file.is_file():
            path = file.resolve()
            is_installed = "site-packages" in path.parts or any(map(path.is_relative_to, _INSTALLED))
            return None if is_installed else path
    return None


def _possible_files(module: str) -> list[Path]:
    """Return where a module's source may be. Only its top package is looked up, so that nothing is imported."""
    top, *inner = module.split(".")
    if top in ("dclfw", "__main__"):
        return []
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    if not inner:
        return [Path(spec.origin or "")]
    files = []
    for folder in spec.submodule_search_locations or []:
        stem = Path(folder, *inner)
        files += [stem.with_suffix(".py"), stem / "__init__.py"]
    return files


def _title(module: str) -> str:
    """Return what messages call a plugin: by its file's name, or by its dotted name if it is in a package."""
    name = module.removeprefix("dclfw_plugin_")
    return f"the plugin {name}" if "." in module else f"the plugin {name}.py"


def digest_of_code(sources: Iterable[str | bytes]) -> str:
    """Return a digest of Python sources without their comments, docstrings and layout."""
    digest = hashlib.sha256()
    for tree in map(ast.parse, sources):
        for node in ast.walk(tree):
            body = dict(ast.iter_fields(node)).get("body")
            if isinstance(body, list):
                body[:] = [statement for statement in body if not _is_bare_constant(statement)]
        digest.update(ast.unparse(tree).encode())
    return digest.hexdigest()[:16]


def _is_bare_constant(statement: ast.stmt) -> bool:
    """Tell whether a statement does nothing but state a constant, as a docstring does."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
