"""The first release's public names, class paths and arguments."""

import inspect
import pkgutil

import pytest

import dclfw
from released import recorded
from signatures import breaks, parameters_of, parse

API = recorded("api.yaml")


@pytest.mark.parametrize("name", API)
def test_a_public_name_keeps_its_path_and_its_arguments(name):
    entry, thing = API[name], pkgutil.resolve_name(f"dclfw:{name}")
    assert "." in name or name in dclfw.__all__
    assert pkgutil.resolve_name(entry["path"]) is thing
    takes_nothing = entry["takes"] == "(*args, **kwargs)" and "PairStrategy" in entry.get("bases", ())  # nn.Module's
    assert breaks(parse("()" if takes_nothing else entry["takes"]), parameters_of(thing)) == []
    for base in entry.get("bases", ()):
        assert issubclass(thing, getattr(dclfw, base))
    if "fields" in entry:
        assert list(thing._fields[: len(entry["fields"])]) == entry["fields"]
    for method, text in entry.get("methods", {}).items():
        assert breaks(parse(text), parameters_of(getattr(thing, method))) == [], method
    for attribute in entry.get("properties", ()):
        assert not inspect.isfunction(getattr(thing, attribute)), attribute


@pytest.mark.parametrize(
    ("new", "problems"),
    [
        ("(a, b=1, c=2, d=3, **more)", []),
        ("(a, *, c=2)", ["b is gone"]),
        ("(a, d=3, b=1, *, c=2)", ["b has moved"]),
        ("(a, *, b=1, c=2)", ["b is now keyword-only"]),
        ("(a, b=5, *, c)", ["b=1 is now b=5", "c=2 is now c"]),
        ("(a, b=1, *, c=2, d)", ["d is new and required"]),
    ],
)
def test_only_optional_arguments_may_be_added(new, problems):
    assert breaks(parse("(a, b=1, *, c=2)"), parse(new)) == problems
