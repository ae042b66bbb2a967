"""What predict tells of its masks: their edges, their confidence, and their scores against true ones."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch import nn

from dclfw import runs

COLORS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)], np.uint8)


@pytest.fixture
def network():
    means = nn.Conv2d(3, 3, 16, 16, groups=3, bias=False)
    nn.init.constant_(means.weight, 1 / 256)
    return means


def scene(seed):
    rng = np.random.default_rng(seed)
    mask = np.zeros((192, 256), np.uint8)
    mask[:, rng.integers(60, 120) :] = 1
    mask[rng.integers(60, 130) :, rng.integers(140, 200) :] = 2
    return mask


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def read(path):
    with Image.open(path) as file:
        return np.array(file)


@pytest.fixture
def root():
    for seed, split in enumerate(["train"] * 3 + ["val"] * 2):
        save(f"set/images/{split}/{'abcde'[seed]}.png", COLORS[scene(seed)])
        save(f"set/masks/{split}/{'abcde'[seed]}.png", np.roll(scene(seed), 9 * (split == "val"), axis=1))
    return "set"


def miou(predicted, true):
    return np.mean([((predicted == c) & (true == c)).sum() / ((predicted == c) | (true == c)).sum() for c in range(3)])


def test_a_mask_follows_an_edge_that_lies_within_a_patch(network, root):
    mask = np.zeros((192, 256), np.uint8)
    mask[:42, :106] = 1  # a corner, which bilinear upsampling would round
    mask[122:, 150:] = 2
    save("new.png", COLORS[mask])
    runs.predict(network, {"data.root": root, "scale": 1}, images="new.png", out="out")
    assert (read("out/masks/new.png") != mask).sum() <= 8


def test_an_image_between_two_classes_is_the_least_certain(network, root):
    save("new/clear.png", COLORS[scene(7)])
    save("new/=mixed.png", np.where(scene(7)[..., None] == 2, COLORS[2], COLORS[0] // 2 + COLORS[1] // 2))
    result = runs.predict(network, {"data.root": root, "scale": 1}, images="new", out="out")
    assert result.details["uncertain"] == ["=mixed", "clear"]
    with Path("out/uncertain.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row, stem in zip(rows, result.details["uncertain"], strict=True):
        assert Path(row["image"]).stem == stem
        assert float(row["confidence"]) == pytest.approx(read(f"out/confidence/{stem}.png").mean() / 255, abs=1e-4)
    mixed = read("out/confidence/=mixed.png")
    assert mixed[5, 5] < 0.6 * 255 < mixed[-5, -5]
    assert result.details["scored"] == 0


def test_masks_are_scored_on_the_true_ones_that_were_not_fitted_on(network, root):
    result = runs.predict(network, {"data.root": root}, images=root, out="out")
    predicted, true = (
        np.stack([read(f"{at}/val/{name}.png") for name in "de"]) for at in ("out/masks/images", "set/masks")
    )
    assert result.details["scored"] == 2
    assert result.metrics["masks/miou"] == pytest.approx(miou(predicted, true))
    assert result.metrics["masks/miou"] < 0.95

    shutil.copytree("set", "moved")
    for number, images in enumerate(("moved", "moved/images", "moved/images/val")):
        again = runs.predict(network, {"head": "out"}, images=images, out=f"again{number}")
        assert again.metrics["masks/miou"] == result.metrics["masks/miou"]

    for kind in ("images", "masks"):
        shutil.copytree(f"set/{kind}/val", f"alone/{kind}/test")
    for number, images in enumerate(("alone", "alone/images/test")):
        alone = runs.predict(network, {"head": "out"}, images=images, out=f"alone{number}")
        assert alone.metrics["masks/miou"] == result.metrics["masks/miou"]

    shutil.copy("set/masks/val/d.png", "out/masks/images/val/d.png")  # the user's correction is no score of the model's
    corrected = runs.predict(network, {"data.root": root}, images=root, out="out")
    assert corrected.metrics["masks/miou"] == pytest.approx(miou(predicted[1], true[1]))


def test_true_masks_whose_classes_are_numbered_otherwise_give_no_score(network, root):
    Path("set/classes.txt").write_text("red\ngreen\nblue\n")
    runs.predict(network, {"data.root": root}, images="set/images/val", out="out")
    shutil.copytree("set", "other")
    Path("other/classes.txt").write_text("green\nred\nblue\n")
    assert runs.predict(network, {"head": "out"}, images="other", out="again").details["scored"] == 0


def test_masks_in_color_are_scored_as_those_of_numbers(network, root):
    plain = runs.predict(network, {"data.root": root}, images="set/images/val", out="plain")
    for path in Path("set/masks").rglob("*.png"):
        save(path, (COLORS // 2)[read(path)])
    Path("colors.txt").write_text("".join(f"c{own} {r} {g} {b}\n" for own, (r, g, b) in enumerate(COLORS // 2)))
    colored = runs.predict(
        network, {"data.root": root, "data.color_map": "colors.txt"}, images="set/images/val", out="out"
    )
    assert colored.metrics["masks/miou"] == plain.metrics["masks/miou"]


@pytest.mark.parametrize(("fitted", "true", "scored"), [(1, 255, 0), (255, 1, 0), (255, 255, 1)])
def test_masks_of_0_and_255_are_not_scored_against_those_of_0_and_1(network, fitted, true, scored):
    for seed, (folder, value) in enumerate([("set", fitted), ("set", fitted), ("other", true)]):
        save(f"{folder}/images/{'abc'[seed]}.png", COLORS[scene(seed)])
        save(f"{folder}/masks/{'abc'[seed]}.png", (scene(seed) > 0) * np.uint8(value))
    assert runs.predict(network, {"data.root": "set"}, images="other/images", out="out").details["scored"] == scored


def test_an_image_that_has_lost_its_mask_leaves_the_list_of_the_uncertain(network, root):
    settings = {"data.root": root, "data.max_unreadable": 0.5}
    for seed, name in enumerate("xy", 7):
        save(f"new/{name}.png", COLORS[scene(seed)])
    runs.predict(network, settings, images="new", out="out")
    Path("new/x.png").write_text("no image")
    assert runs.predict(network, settings, images="new", out="out").details["uncertain"] == ["y"]
