"""The wheel, away from the checkout."""

import json
import os
import zipfile

import pytest

from support import REPO, TINY, spawn


@pytest.mark.slow
def test_the_wheel_holds_only_dclfw_and_finds_its_recipes(tmp_path):
    spawn("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=REPO)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"dclfw"}
        assert "dclfw/py.typed" in wheel.namelist()
    os.environ["PYTHONPATH"] = str(tmp_path / "site")
    where = spawn("-c", "from dclfw.cli.recipes import recipes; print(recipes()['methods/pixpro'])").out
    assert where.startswith(str(tmp_path / "site"))
    assert json.loads(spawn("-m", "dclfw", "fit", *TINY, "--json").out)["pairs/k"] == 24
