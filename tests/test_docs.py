"""The manual's Python examples run, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dclfw
from dclfw import runs
from dclfw.config.merge import as_list
from support import REPO, write_folder

PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted(REPO.glob("docs/*.md"))]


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
    Path("short.yaml").write_text(
        "{trainer: {max_steps: 2}, vars: {teacher_patches: 20}, data: {probe_size: [64, 80]}}"
    )
    fit = runs.fit
    monkeypatch.setattr(runs, "fit", lambda configs, *rest: fit([*as_list(configs), "short.yaml"], *rest))


def assert_the_tutorials_results():
    found, wanted = (np.array(Image.open(f"{folder}/3.png")) for folder in ("predicted/masks/images", "photos/masks"))
    assert (found == wanted).mean() > 0.9
    assert len(list(Path("predicted/masks/images").iterdir())) == 16


@pytest.mark.slow
def test_the_tutorial_runs_and_other_libraries_load_its_export(cli, photos):
    for line in re.findall(r"^dclfw (.*)", (REPO / "docs/tutorial.md").read_text(), re.MULTILINE):
        cli(*shlex.split(line), *(("--config", "short.yaml") if line.startswith("fit") else ()))
    assert_the_tutorials_results()

    exec(re.findall(r"```python\n(.*?)```", (REPO / "docs/export.md").read_text(), re.DOTALL)[-1], loaded := {})
    backbone, images = dclfw.load_backbone("runs/a"), torch.rand(1, 3, 64, 64)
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
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_architecture_page_lists_the_layers_that_are_checked():
    contracts = tomllib.loads((REPO / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    checked = [name for layer in contracts[0]["layers"] for name in layer.split(" | ")]
    section = (REPO / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert [name.removesuffix(".py") for row in rows for name in re.findall(r"`([\w.]+)`", row)] == checked
