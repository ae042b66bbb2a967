"""The manual's Python examples run, and its links lead somewhere."""

import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dclfw
from dclfw import runs
from support import REPO, write_folder

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/plugins.md", "docs/pairs.md", "docs/python.md"])
def test_python_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (REPO / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {"__name__": "example"})


def test_the_api_reference_is_current_and_has_every_name():
    text = runpy.run_path(str(REPO / "docs/api.py"))["reference"]()
    assert (REPO / "docs/api.md").read_text() == text, "Run `make docs`."
    assert [name for name in dclfw.__all__ if f"## `{name}`" not in text and f"## `dclfw.{name}`" not in text] == []


@pytest.fixture
def photos(monkeypatch):
    """The tutorial's folder, of which 12 images have a mask. Training is cut to two steps."""
    write_folder(Path("photos"), {"": 16})
    for index in range(12, 16):
        Path(f"photos/masks/{index}.png").unlink()
    fit, short = runs.fit, [("trainer.max_steps", 2), ("vars.teacher_patches", 20), ("data.probe_size", [64, 80])]
    monkeypatch.setattr(runs, "fit", lambda config, given, *rest: fit(config, [*dict(given).items(), *short], *rest))


def assert_the_tutorials_results():
    found, wanted = (np.array(Image.open(f"{folder}/3.png")) for folder in ("predicted/masks/images", "photos/masks"))
    assert (found == wanted).mean() > 0.9
    assert len(list(Path("predicted/masks/images").iterdir())) == 16


@pytest.mark.slow
def test_the_tutorial_runs_and_other_libraries_load_its_export(cli, photos):
    for line in re.findall(r"^dclfw (.*)", (REPO / "docs/tutorial.md").read_text(), re.MULTILINE):
        cli(*shlex.split(line))
    assert_the_tutorials_results()

    exec(re.findall(r"```python\n(.*?)```", (REPO / "docs/export.md").read_text(), re.DOTALL)[-1], loaded := {})
    backbone, images = dclfw.load_backbone("runs/a", checkpoint="best"), torch.rand(1, 3, 64, 64)
    inputs = backbone.encoder.standardize(images)
    for found in (loaded["unet"].eval().encoder(inputs)[-1], loaded["model"](inputs).last_hidden_state):
        torch.testing.assert_close(found, backbone(images), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_notebook_runs(photos):
    cells, names = json.loads((REPO / "docs/tutorial.ipynb").read_text())["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert_the_tutorials_results()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
