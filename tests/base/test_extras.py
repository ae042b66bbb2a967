"""A missing extra is answered with a command that needs neither a clone nor dclfw on an index."""

import re
import shlex
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from dclfw.base.errors import UserError, optional
from dclfw.base.extras import how_to_install
from support import REPO

EXTRAS = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def test_each_extra_that_the_code_asks_for_gets_the_requirements_of_pyproject():
    source = "".join(path.read_text() for path in (REPO / "dclfw").rglob("*.py"))
    asked_for = set(re.findall(r'\boptional\([^,()]+, "(\w+)"', source))
    assert {"onnx", "segment"} <= asked_for
    for extra in asked_for:
        expected = set()
        for requirement in map(Requirement, EXTRAS[extra]):
            if requirement.name == "dclfw":
                expected.update(Requirement(line) for other in requirement.extras for line in EXTRAS[other])
            else:
                expected.add(requirement)
        words = shlex.split(how_to_install(extra).removeprefix("Run: pip install "))
        assert set(map(Requirement, words)) == expected, extra


def test_references_to_other_extras_are_followed(monkeypatch):
    lines = [
        "torch>=2",
        "a>=1; extra == 'x'",
        'b<2 ; extra == "y"',
        "dclfw[x]; extra == 'y'",
        "dclfw[x, y]; extra == 'z'",
    ]
    monkeypatch.setattr(metadata, "requires", lambda name: lines)
    with pytest.raises(UserError) as raised:
        optional("an_absent_library", "z", "This")
    assert str(raised.value) == 'This needs an_absent_library. Run: pip install "a>=1" "b<2"'


def test_a_clone_that_is_not_installed_is_told_to_install_itself(monkeypatch):
    def requires(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", requires)
    assert how_to_install("onnx").endswith('pip install ".[onnx]"')
