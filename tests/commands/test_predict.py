import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from dclfw import UserError, load_backbone, runs
from dclfw.prediction import outputs
from support import write_folder

COLORS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)], np.uint8)


@pytest.fixture
def network():
    return nn.Conv2d(3, 6, 16, 16)


def stripes(path, height=64, width=80):
    """Save an image with a stripe of each class, and return its mask."""
    mask = np.tile(np.arange(width) * 3 // width, (height, 1))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(COLORS[mask]).save(path)
    return mask


def read(path):
    with Image.open(path) as file:
        return np.array(file)


def relabelled(folder, values):
    """Copy the training images, with the classes 0, 1 and 2 saved as ``values``."""
    for kind in ("images", "masks"):
        shutil.copytree(folder / kind / "train", f"own/{kind}")
    for path in Path("own/masks").iterdir():
        Image.fromarray(values[np.pad(read(path)[2:], ((2, 0), (0, 0)), "edge")]).save(path)
    return "own"


def test_the_command_writes_each_mask_at_its_own_size_and_place(cli, tmp_path, unlabelled):
    wanted = {"a": stripes("new/a.jpg"), "deep/er/b": stripes("new/deep/er/b.png", 51, 333)}
    Path("new/notes.doc").touch()
    root = write_folder(tmp_path / "data", {"train": 4, "val": 1})
    result = cli("predict", unlabelled / "start", "--data.root", root, "--images", "new", "--out", "out", "--json")
    found = json.loads(result.out)
    for name, mask in wanted.items():
        assert (read(f"out/masks/{name}.png") == mask).mean() > 0.9
        assert read(f"out/overlays/{name}.jpg").shape == (*mask.shape, 3)
    assert (found["labelled"], found["images"], found["left_out"]) == (4, 2, {".doc files": 1})
    assert found["scales"] == {"a": 1, "deep/er/b": 1}


@pytest.mark.parametrize("values", [np.array([3, 10, 200], np.uint8), np.array([0, 7, 1400], np.uint16), COLORS // 2])
def test_masks_have_the_users_own_values(network, masked_folder, values):
    mask, overrides = stripes("new/a.png"), {"data.root": relabelled(masked_folder, values), "labels": 4}
    if values.ndim == 2:
        Path("colors.txt").write_text("".join(f"c{own} {r} {g} {b}\n" for own, (r, g, b) in enumerate(values)))
        overrides["data.color_map"] = "colors.txt"
    runs.predict(network, overrides, images="new/a.png", out="out")
    assert (read("out/masks/a.png") == values[mask]).mean() > 0.95


def test_it_goes_on_where_it_stopped_and_its_head_serves_again(network, masked_folder, monkeypatch, capfd):
    for name in ("a.png", "b.png", "b.JPG"):
        stripes(f"new/{name}")
    written, write = [], outputs.write_picture

    def write_two(path, *rest):
        if path.parent.name != "masks":
            return write(path, *rest)
        if len(written) == 2 and not Path("again").exists():
            raise KeyboardInterrupt
        written.append(path.name)
        return write(path, *rest)

    monkeypatch.setattr(outputs, "write_picture", write_two)
    overrides = {"data.root": masked_folder, "labels": 3}
    with pytest.raises(KeyboardInterrupt):
        runs.predict(network, overrides, images="new", out="out")
    assert "Cross-validating" in capfd.readouterr().err
    Path("again").touch()
    first = runs.predict(network, overrides, images="new", out="out")
    assert "Cross-validating" not in capfd.readouterr().err, "the head is not fitted again"
    assert written == ["a.png", "b.JPG.png", "b.png.png"]
    stripes("new/a.png", width=96)
    runs.predict(network, overrides, images="new", out="out")
    assert written[3:] == ["a.png"]

    second = runs.predict(network, {"head": "out/head.safetensors"}, images="new", out="other")
    assert (second.metrics, read("other/masks/a.png").tolist()) == (first.metrics, read("out/masks/a.png").tolist())
    with pytest.raises(UserError, match="fitted on another model"):
        runs.predict(nn.Conv2d(3, 6, 16, 16), {"head": "out"}, images="new", out="third")
    with pytest.raises(UserError, match="these differ: labels"):
        runs.predict(network, {**overrides, "labels": 4}, images="new", out="out")


def test_in_the_labelled_folder_no_mask_is_predicted_for_or_overwritten(network, tmp_path):
    root = write_folder(tmp_path / "data", {"train": 3})
    (root / "images/train/bad.jpg").write_text("corrupt")
    with pytest.raises(UserError, match="masks exists and would be overwritten"):
        runs.predict(network, {"data.root": root}, images=root, out=root)
    for _ in range(2):
        result = runs.predict(network, {"data.root": root, "data.max_unreadable": 0.5}, images=root, out=root / "out")
        assert (result.details["images"], result.details["data/skipped"]) == (3, 1)
    assert sorted(path.name for path in (root / "out/masks/images/train").iterdir()) == ["0.png", "1.png", "2.png"]


def test_bands_keep_the_labelled_images_range_and_no_data_is_marked(network, masked_folder):
    shutil.copytree(masked_folder / "masks/train", "own/masks")
    Path("own/images").mkdir()
    for path in (masked_folder / "images/train").iterdir():
        np.save(f"own/images/{path.stem}.npy", 10.0 * read(path))
    image = np.tile(10.0 * COLORS[1], (64, 80, 1))  # one class alone, whose own range would be another
    image[:8] = np.nan
    np.save("new.npy", image)
    runs.predict(network, {"data.root": "own"}, images="new.npy", out="out")
    assert read("out/masks/new.png").tolist() == [[255] * 80] * 8 + [[1] * 80] * 56


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.root": None}, "either images with masks"),
        ({"images": "absent"}, "absent does not exist"),
        ({"out": None}, "--out DIR"),
        ({"labels": 13}, "at most 12"),
        ({"scale": 0}, "--scale must be above 0"),
        ({"data.root": "new"}, "no training images with masks"),
        ({"data.root": None, "head": "new/a.png"}, "is not a head"),
        ({"data.root": None, "head": "new/a.png", "data.channels": 1}, "Leave out --labels and the --data flags"),
    ],
)
def test_mistakes(network, masked_folder, overrides, message):
    stripes("new/a.png")
    with pytest.raises(UserError, match=message):
        runs.predict(network, {"data.root": masked_folder, "images": "new", "out": "out", **overrides})
    assert not Path("out").exists()


def test_embed_writes_the_backbones_features_with_an_index(cli, unlabelled):
    for name, size in (("=a.png", (64, 80)), ("sub/b.png", (32, 48))):
        stripes(f"new/{name}", *size)
    command = ("embed", unlabelled / "start", "--images", "new", "--out", "out")
    cli(*command)
    backbone, pooled = load_backbone(unlabelled / "start"), np.load("out/pooled.npy")
    with Path("out/index.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["image"] for row in rows] == ["'=a.png", "sub/b.png"]
    for row in rows:
        with Image.open(f"new/{row['image'].lstrip(chr(39))}") as image, torch.no_grad():
            expected = backbone.maps(image)[backbone.strides.index(16)]
        np.testing.assert_allclose(np.load(f"out/{row['dense']}"), expected, atol=1e-5)
        np.testing.assert_allclose(pooled[int(row["row"])], expected.mean(dim=(1, 2)), atol=1e-5)
    assert read("out/pca/sub/b.jpg").shape == (32, 96, 3)

    before = Path("out/dense/sub/b.npy").stat().st_mtime_ns
    shutil.copy("new/sub/b.png", "new/c.png")
    cli(*command)
    assert (len(np.load("out/pooled.npy")), Path("out/dense/sub/b.npy").stat().st_mtime_ns) == (3, before)
    assert (read("out/pca/c.jpg") == read("out/pca/sub/b.jpg")).all(), "an image that is added gets the same colors"
    assert "these differ: --stride" in cli(*command, "--stride", 8, status=2).err


def test_masks_beside_their_images_are_no_images_and_swapping_two_is_noticed(network):
    for index, width in enumerate((80, 80, 80)):
        mask = np.roll(stripes(f"own/i{index}.jpg", 64, width), 20 * index, axis=1)
        Image.fromarray((COLORS[mask] + np.random.default_rng(0).integers(30, size=(64, 80, 3))).astype(np.uint8)).save(
            f"own/i{index}.jpg"
        )
        Image.fromarray(mask.astype(np.uint8)).save(f"own/i{index}.png")
    assert runs.embed(network, images="own", out="features").details["images"] == 3
    assert runs.predict(network, {"data.root": "own", "labels": 3}, images="own", out="out").details["images"] == 3
    for old, new in (("i0", "x"), ("i1", "i0"), ("x", "i1")):
        Path(f"own/{old}.png").rename(f"own/{new}.png")
    with pytest.raises(UserError, match="these differ: labels"):
        runs.predict(network, {"data.root": "own", "labels": 3}, images="own", out="out")


def test_embed_takes_thin_images_and_goes_on_after_odd_ones_are_added():
    stripes("new/thin.png", 3, 700)
    runs.embed("untrained:test_convnext", images="new", out="out")
    Image.fromarray(np.full((40, 40), 4000, np.uint16)).save("new/wide.png")
    np.save("new/bands.npy", np.zeros((40, 40, 5), np.uint8))
    found = runs.embed("untrained:test_convnext", {"data.max_unreadable": 0.5}, images="new", out="out").details
    assert (found["images"], found["data/skipped"], np.load("out/dense/thin.npy").shape[1:]) == (2, 1, (1, 44))
