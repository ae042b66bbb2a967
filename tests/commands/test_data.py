"""What ``dclfw data`` says of a folder, and what the other commands then do with it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from matplotlib.figure import Figure
from PIL import Image

import dclfw
from dclfw import UserError, runs
from labelled_files import write_coco, write_voc
from support import metrics, weights, write_folder

SMALL = {
    **{"model.encoder.name": "test_resnet", "vars.view": 32, "data.batch_size": 4, "data.epoch_size": 4},
    **{"data.probe_size": (32, 32), "pictures.every_n_epochs": 0, "trainer.max_epochs": 1, "wandb.mode": "disabled"},
}
UNMEASURED = {"probe.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0}


@pytest.fixture
def sheets(monkeypatch):
    """The figures that would be saved. Rendering a contact sheet takes most of the command's time."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))
    return figures


def test_it_counts_what_is_used_and_what_is_not(cli, tmp_path, sheets):
    root = write_folder(tmp_path / "data", {"train": 8, "val": 4, "test": 2})
    (root / "classes.txt").write_text("$a$\nb\x1b[2J\nc\n")
    (root / "masks/train/0.png").unlink()
    (root / "images/val/1.jpg").write_bytes((root / "images/val/1.jpg").read_bytes()[:700])
    for name in ("scan.dcm", "images/train/a.NII.gz", "images/train/b.nii.gz"):
        (root / name).touch()
    found = json.loads(cli("data", root, "--json", "--run_dir", "data/seen").out)
    assert found["splits"] == {
        "train": {"images": 8, "masks": 7},
        "val": {"images": 3, "masks": 3},
        "test": {"images": 2, "masks": 2},
    }
    assert found["left_out"] == {".nii.gz files": 2, ".dcm files": 1, "files that cannot be read": 1}
    assert (found["channels"], found["classes"], found["sizes"]["largest"]) == (3, ["$a$", "b\x1b[2J", "c"], [80, 64])
    pixels = np.stack([Image.open(path) for path in root.glob("masks/*/*") if path != root / "masks/val/1.png"])
    assert found["class_shares"] == pytest.approx({str(index): (pixels == index).mean() for index in range(3)})
    assert sum(bool(axis.images) for axis in sheets[-1].axes) == 2 * (6 + 3 + 2)
    text = cli("data", root).out
    assert all(part in text for part in ("images/val/1.jpg: ", "1 runs and exports: seen/", "b [2J", "80 x 64"))


@pytest.mark.parametrize(
    ("write", "splits", "classes"),
    [
        (write_voc, {"train": (7, 2), "val": (2, 2)}, 21),
        pytest.param(write_coco, {"train": (4, 4), "val": (3, 3)}, 3, marks=pytest.mark.slow),
    ],
)
def test_it_describes_each_layout(tmp_path, sheets, write, splits, classes):
    found = runs.data(write(tmp_path / "data")).details
    assert {split: tuple(counts.values()) for split, counts in found["splits"].items()} == splits
    assert len(found["classes"]) == classes


def test_it_describes_and_draws_images_without_masks(tmp_path, drawn):
    found = runs.data(write_folder(tmp_path / "data", {"a": 4}, masks=False)).details
    assert found["splits"] == {"train": {"images": 2, "masks": 0}, "val": {"images": 2, "masks": 0}}
    assert found["classes"] is None
    assert sum(bool(axis.images) for axis in drawn(found["contact_sheet"])) == 4


def write_bands(root):
    """Twelve 13-band tiles. A class shows only in the last bands, a corner has no data, and five have a mask."""
    for number in range(12):
        rng = np.random.default_rng(number)
        mask = rng.permutation([0, 0, 1, 1]).reshape(2, 2).repeat(32, axis=0).repeat(32, axis=1).astype(np.uint8)
        tile = (rng.uniform(200, 900, (13, 64, 64)) + 2000.0 * mask * (np.arange(13) > 5)[:, None, None]).astype(
            np.uint16
        )
        tile[:, :8, :8] = 65535
        (root / "Images").mkdir(parents=True, exist_ok=True)
        options = {"planarconfig": "separate", "compression": "lzw", "extratags": [(42113, "s", 0, "65535")]}
        tifffile.imwrite(root / f"Images/{number}.tif", tile, photometric="minisblack", **options)
        if number < 5:
            (root / "Labels").mkdir(exist_ok=True)
            Image.fromarray(255 * mask).save(root / f"Labels/{number}.png")
    return root


def assert_takes_the_files_numbers(backbone, path, value_range):
    """Check that a backbone scales a tile of write_bands by a range, and fills in its pixels without data."""
    raw = torch.from_numpy(tifffile.imread(path))[None]
    low, high = torch.tensor(value_range).T[..., None, None]
    scaled = ((raw - low) / (high - low)).clamp(0, 1).masked_fill(raw == 65535, torch.nan)
    scaled = torch.where(scaled.isnan(), scaled.nanmean(dim=(2, 3), keepdim=True), scaled)
    torch.testing.assert_close(
        backbone(raw), backbone.encoder.run_backbone(backbone.encoder.standardize(scaled))[0][-1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["distill", "adapt"])
def test_thirteen_bands_go_from_the_folder_to_the_backbone(tmp_path, models, sheets, recipe, caplog):
    root = write_bands(tmp_path / "data")
    found = runs.data(root).details
    assert (found["channels"], found["nodata"], found["splits"]["val"]) == (13, 65535, {"images": 2, "masks": 2})
    own = {"init_from": models / "vit", "vars.view": 42}
    if recipe == "distill":
        own = {"init_from": models / "cnn", "model.teacher.model": models / "vit", "vars.view": 64, "vars.grid": 4}
        own["model.encoder"] = {"name": "test_resnet", "pretrained": False}
    settings = {key: value for key, value in SMALL.items() if key != "model.encoder.name"}
    settings |= {
        "data.root": root,
        "data.probe_size": (64, 64),
        "pictures.every_n_epochs": 1,
        "pairs.reference": models / "cnn",
    }
    run = runs.fit(recipe, settings | own, "run")
    assert "The teacher takes RGB, and gets the first of the 13 bands" in caplog.text
    assert run.metrics["pairs/alpha"] == 0

    # Other data of the kind is read with the model's range, not with its own.
    brighter = shutil.copytree(root, "brighter")
    tifffile.imwrite("brighter/Images/x.tif", np.full((13, 64, 64), 3000, np.uint16), photometric="minisblack")
    scores = [runs.evaluate(run, {"data.root": each, "data.probe_size": (64, 64)}).metrics for each in (root, brighter)]
    assert scores[0]["probe/miou"] == pytest.approx(scores[1]["probe/miou"], abs=1e-9)
    assert scores[0]["probe/miou"] > 0.75, "the first three bands would not tell the classes apart"
    assert runs.score(run, {"data.root": root, "size": 64, "pairs.reference": models / "cnn"}).details["images"] == 12

    export = runs.export(run, format="timm" if recipe == "distill" else "transformers", out="export")
    for model in (run, export):
        assert_takes_the_files_numbers(dclfw.load_backbone(model), root / "Images/0.tif", found["value_range"])
    assert "the files' own numbers" in "".join(export.summary)


def test_an_rgb_model_is_scored_on_the_named_bands(tmp_path, models):
    root = write_bands(tmp_path / "data")
    first, last = (
        runs.evaluate(models / "cnn", {"data.root": root, "data.probe_size": (64, 64), "data.rgb_bands": bands})
        for bands in (None, (13, 12, 11))
    )
    assert first.metrics["probe/miou"] < 0.6 < 0.75 < last.metrics["probe/miou"]


def test_rgb_weights_start_a_gray_run_with_the_same_features(tmp_path, models):
    root = write_folder(tmp_path / "data", {"train": 4, "val": 2})
    settings = {"data.root": root, "data.channels": 1, "init_from": models / "cnn", "model.optimizer.lr": 0}
    gray = weights(runs.fit("folder", SMALL | UNMEASURED | settings, "run"))["encoder.model.conv1.0.weight"]
    torch.testing.assert_close(
        gray, dclfw.load_backbone(models / "cnn").encoder.model.conv1[0].weight.sum(1, keepdim=True)
    )


def test_a_run_has_its_images_range_and_keeps_it_when_it_resumes_with_more_images(tmp_path):
    settings = SMALL | UNMEASURED | {"data.root": write_bands(tmp_path / "data")}
    backbone = dclfw.load_backbone(runs.fit("folder", settings, "run"))
    assert_takes_the_files_numbers(backbone, "data/Images/0.tif", [(200.0, 899.0)] * 6 + [(200.0, 2899.0)] * 7)
    tifffile.imwrite("data/Images/x.tif", np.full((13, 64, 64), 4000, np.uint16), photometric="minisblack")
    run = runs.fit("folder", settings | {"trainer.max_epochs": 2, "accept_changes": True}, "run")
    assert dclfw.load_backbone(run).values == backbone.values != dclfw.FolderData("data").follow(None)


@pytest.mark.slow
def test_every_command_names_and_counts_unreadable_files_and_a_mended_one_stops_counting(tmp_path, caplog):
    root = write_folder(tmp_path / "data", {"train": 14, "val": 8})
    good = {name: (root / name).read_bytes() for name in ("images/val/3.jpg", "masks/train/2.png")}
    for name in good:
        (root / name).write_text("corrupt")
    settings = SMALL | {"data.root": root, "data.max_unreadable": 0.1}
    run = runs.fit("folder", settings, "run")
    assert metrics(run)[0]["data/skipped"] == 2, "the probe reads the training masks"
    checked = runs.validate("folder", settings, ckpt_path="run/checkpoints/last.ckpt")
    assert metrics(checked)[0]["data/skipped"] == 2
    caplog.clear()
    flags = {"data.root": root, "data.probe_size": (32, 32)}
    found = runs.evaluate(run, flags | {"data.max_unreadable": 0.1}).details
    assert (found["images"], found["data/skipped"], caplog.text.count("val/3.jpg")) == (7, 2, 1)
    with pytest.raises(UserError, match="2 of 22 images cannot be read"):
        runs.evaluate(run, flags)
    assert runs.score(run, {"data.root": root, "size": 32}).details["images"] == 7

    for name, content in good.items():
        Path(root, name).write_bytes(content)
    runs.fit("folder", settings | {"trainer.max_epochs": 2}, "run")
    assert metrics(run)[1]["data/skipped"] is None
