"""The manual's tutorials and examples run, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dclfw
from dclfw import runs
from support import REPO, metrics, write_folder

PAGES = [*sorted(REPO.glob("*.md")), *sorted(REPO.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (REPO / page).read_text(), re.DOTALL)
    assert found
    return found


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dclfw ")]


@pytest.mark.parametrize("page", ["README.md", "docs/strategies.md", "docs/python.md"])
def test_python_examples_run(page):
    for example in blocks(page, "python"):
        exec(example, {"__name__": "example"})


def test_the_readmes_config_names_its_strategy():
    Path("my_pairs.py").write_text(blocks("README.md", "python")[0])
    Path("mine.yaml").write_text(blocks("README.md", "yaml")[0])
    assert runs.inspect("mine.yaml", {"data.val_size": 4}).metrics["pairs/per_patch"] == pytest.approx(14)


def test_other_libraries_load_an_export_as_the_manual_says():
    runs.export("untrained:test_resnet", format="timm", out="backbone")
    loaded = {}
    for example in blocks("docs/backbones.md", "python"):
        exec(example, loaded)
    backbone, images = dclfw.load_backbone("backbone"), torch.rand(1, 3, 64, 64)
    inputs = backbone.encoder.standardize(images)
    for found in (loaded["unet"].eval().encoder(inputs)[-1], loaded["model"](inputs).last_hidden_state):
        torch.testing.assert_close(found, backbone(images), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_researchers_tutorial_ends_with_a_table(cli, models):
    page = "docs/tutorial-pairs.md"
    write_folder(Path("photos"), {"train": 8, "val": 6})
    Path("my_pairs.py").write_text(blocks(page, "python")[0])
    Path("disk.yaml").write_text(blocks(page, "yaml")[0])
    shorter = {
        "fit": ("--trainer.max_epochs", 1, "--data.train_size", 64, "--data.val_size", 16),
        "compare": ("--init_from", models / "vit", "--model.head.dim", 8, "--model.head.centers", 8),
    }
    for command in commands(page):
        cli(*command, *shorter.get(command[0], ()))
    assert {"pairs/alpha", "pairs/mu_k1", "pairs/bound", "features/pcr", "val/loss"} <= set(metrics("runs/disk")[-1])
    header, *rows = Path("runs/table/summary.csv").read_text().splitlines()
    assert "evaluate/cluster_miou" in header
    assert [sum(name in row for row in rows) for name in ("Disk", "Across")] == [2, 1]
    assert Path("runs/table/summary.tex").exists()


@pytest.fixture
def short(models):
    """The practitioner's folders, and a config with tiny models and a few steps."""
    write_folder(Path("photos"), {"": 24})
    for index in range(12, 24):
        Path(f"photos/masks/{index}.png").rename(f"{index}.png")
    Path("new").mkdir()
    shutil.copy("photos/images/12.jpg", "new")
    model = {"teacher": {"model": str(models / "vit"), "patches": 48}, "decoder": {"widths": [8] * 5}}
    data = {"epoch_size": 160, "piece_pixels": 48 * 64}
    Path("short.yaml").write_text(json.dumps({"model": model, "data": data, "vars": {"view": 32}}))
    return {"init_from": str(models / "cnn"), "model.optimizer.lr": 0.02}


def read(path):
    with Image.open(path) as file:
        return np.array(file)


@pytest.mark.slow
def test_the_practitioners_tutorial_ends_with_masks_and_a_file_that_gives_them(cli, models, short):
    page = "docs/tutorial-masks.md"
    for command in commands(page):
        more = {"suggest": ("--model", models / "vit"), "fit": ("--config", "short.yaml")}.get(command[0], ())
        if command[:3] == ["fit", "--config", "segment"]:
            more += tuple(f"--{key}={value}" for key, value in short.items())
        if command[:3] == ["fit", "--config", "small"]:
            more += ("--trainer.max_epochs", 1)
        cli(*command, *more)
    exec(blocks(page, "python")[0], deployed := {})
    assert (read("predicted/masks/12.png") == read("12.png")).mean() > 0.9
    assert (deployed["mask"] == read("predicted/masks/12.png")).mean() > 0.97
    assert Path("deployed-small/model.onnx").exists()


@pytest.mark.slow
@pytest.mark.lengthy
def test_the_notebook_runs(short, monkeypatch):
    fit = runs.fit
    monkeypatch.setattr(runs, "fit", lambda config, own, folder: fit([config, "short.yaml"], own | short, folder))
    names = {}
    for cell in json.loads((REPO / "docs/tutorial.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert (read("predicted/masks/12.png") == read("12.png")).mean() > 0.9
    assert Path("deployed/model.onnx").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_contributors_page_lists_the_layers_that_are_checked():
    contracts = tomllib.loads((REPO / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    checked = [name for layer in contracts[0]["layers"] for name in layer.split(" | ")]
    section = (REPO / "CONTRIBUTING.md").read_text().partition("## Layers")[2].partition("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert [name.removesuffix(".py") for row in rows for name in re.findall(r"`([\w.]+)`", row)] == checked
