"""Write ``api.md``, beside this file, from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dclfw
import dclfw.testing

_TOP = (
    "# API reference\n\n`make docs` writes this page from the docstrings. [Python](python.md) shows the parts in use.\n"
)


def reference() -> str:
    """Return the page: the names of ``dclfw``, and then those of each of its public modules."""
    named = {name: getattr(dclfw, name) for name in sorted(vars(dclfw)["__all__"], key=str.lower) if name[0] != "_"}
    parts = [_TOP, "## `dclfw`\n", *(_entry(name, own) for name, own in named.items() if not inspect.ismodule(own))]
    for module in filter(inspect.ismodule, named.values()):
        parts.append(f"## `{module.__name__}`\n\n{_markdown(module.__doc__)}\n")
        parts += [_entry(name, getattr(module, name)) for name in _names_in(module)]
    return "\n".join(parts)


def _names_in(module: Any) -> list[str]:
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return sorted((name for name in getattr(module, "__all__", own) if name[0] != "_"), key=str.lower)


def _entry(name: str, thing: Any) -> str:
    return f"### `{name}`\n\n`{name}({', '.join(_arguments(thing))})`\n\n{_markdown(thing.__doc__)}\n"


def _arguments(thing: Any) -> Iterator[str]:
    """Yield the arguments with their defaults, unless they are those of another library's base class."""
    function = thing.__init__ if inspect.isclass(thing) and not issubclass(thing, tuple) else thing
    if getattr(function, "__module__", "").startswith("dclfw"):
        for name, parameter in inspect.signature(function).parameters.items():
            yield from [str(parameter.replace(annotation=parameter.empty))] * (name != "self")


def _markdown(docstring: str | None) -> str:
    text = inspect.cleandoc(docstring or "").replace("``", "`").replace("\nArgs:\n", "\n")
    return re.sub(r"^    (\w+): ", r"- `\1`: ", re.sub(r":\w+:`", "`", text), flags=re.MULTILINE).replace(
        "\n        ", " "
    )


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference())
