"""Write ``api.md``, beside this file, from the docstrings of the public names."""

import inspect
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import dclfw

_TOP = (
    "# API reference\n\n`make docs` writes this page from the docstrings. [Python](python.md) shows the parts in use.\n"
)


def reference() -> str:
    """Return the page: the names of ``dclfw``, and then those of each of its public modules."""
    parts = [_TOP, "## `dclfw`\n"]
    modules = []
    for name in _names_in(dclfw):
        value = getattr(dclfw, name)
        if inspect.ismodule(value):
            modules.append(value)
        else:
            parts.append(_entry(name, value))
    for module in modules:
        parts.append(f"## `{module.__name__}`\n\n{_markdown(module.__doc__)}\n")
        parts += [_entry(name, getattr(module, name)) for name in _names_in(module)]
    return "\n".join(parts)


def _names_in(module: ModuleType) -> list[str]:
    """Return a module's ``__all__``, or else the public names that it defines."""
    names = vars(module).get("__all__")
    if names is None:
        names = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return sorted((name for name in names if not name.startswith("_")), key=str.lower)


def _entry(name: str, value: Any) -> str:
    return f"### `{name}`\n\n`{name}{_signature(value)}`\n\n{_markdown(value.__doc__)}\n"


def _signature(value: Any) -> str:
    """Return the arguments with their defaults, unless they are those of another library's base class."""
    function = value.__init__ if inspect.isclass(value) and not issubclass(value, tuple) else value
    if not getattr(function, "__module__", "").startswith("dclfw"):
        return "()"
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def _markdown(docstring: str | None) -> str:
    text = inspect.cleandoc(docstring or "").replace("``", "`").replace("\nArgs:\n", "\n")
    text = re.sub(r":\w+:`", "`", text)
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return text.replace("\n        ", " ")


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference())
