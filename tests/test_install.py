"""Installing into an environment of its own, away from the checkout. pip must be able to get the dependencies."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from support import REPO, SAME_COLUMN, TINY

PLUGIN_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "columns"
version = "1"
entry-points."dclfw.plugins".columns = "columns"
"""


def run(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd, timeout=1200)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


@pytest.fixture
def bin_dir(tmp_path):
    os.environ.pop("PYTHONPATH", None)
    run(sys.executable, "-m", "venv", "env")
    # torch and its CUDA libraries take gigabytes, so they are lent. pip finds and installs all else.
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    for path in Path(torch.__file__).parents[1].iterdir():
        if re.fullmatch(r"(torch|torchgen|functorch|triton|nvidia\w*)(-.*\.dist-info)?", path.name):
            (packages / path.name).symlink_to(path)
    return tmp_path / "env/bin"


def check_installation(bin_dir, name):
    assert json.loads(run(bin_dir / "dclfw", "fit", *TINY, "--run_dir", name, "--json"))["pairs/k"] == 24
    run(bin_dir / "dclfw", "reproduce", "figure3", "--run_dir", f"{name}-figure")
    identity = Path(f"{name}-figure/figure3_m25.csv").read_text().splitlines()[1]
    assert [float(cell) for cell in identity.split(",")] == pytest.approx([25] + [1] * 25)
    assert Path(f"{name}-figure/figure3.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_from_a_wheel_and_a_git_url_with_a_plugin_package(bin_dir, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=REPO)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"dclfw"}
        assert "dclfw/py.typed" in archive.namelist()
    run(bin_dir / "pip", "install", "--no-compile", wheel)
    check_installation(bin_dir, "from-wheel")

    Path("plugin/columns").mkdir(parents=True)
    Path("plugin/columns/__init__.py").write_text(SAME_COLUMN)
    Path("plugin/pyproject.toml").write_text(PLUGIN_PROJECT)
    run(bin_dir / "pip", "install", "./plugin")
    assert "SameColumn" in run(bin_dir / "dclfw", "plugins")

    for name in ("dclfw", "configs"):
        shutil.copytree(REPO / name, f"origin/{name}")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPO / name, "origin")
    author = ("-c", "user.name=dclfw", "-c", "user.email=", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
        run("git", *command, cwd="origin")
    run(bin_dir / "pip", "uninstall", "--yes", "dclfw")
    run(bin_dir / "pip", "install", "--no-deps", f"git+{(tmp_path / 'origin').as_uri()}")
    check_installation(bin_dir, "from-git")
