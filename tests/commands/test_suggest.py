"""The choice of the images to label."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from dclfw import UserError, runs
from dclfw.prediction.coverage import covering

COLORS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200), "gray": (120, 120, 120)}


def paint(path, *names):
    """Save an image with a stripe of each named color."""
    row = np.array([COLORS[name] for name in names], np.uint8).repeat(64 // len(names), axis=0)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.tile(row, (48, 1, 1))).save(path)


@pytest.fixture
def network():
    return nn.Conv2d(3, 6, 16, 16)


@pytest.fixture
def root():
    for number in range(9):
        paint(f"set/images/train/gray{number}.png", "gray")
    paint("set/images/train/red.png", "red", "gray")
    paint("set/images/train/redgreen.png", "red", "green", "gray", "gray")
    paint("set/images/train/blue.png", "blue", "gray")
    paint("set/images/val/all.png", "red", "green", "blue", "gray")
    return "set"


def stems(result):
    return [Path(path).stem for path in result.details["images"]]


def mask(stem):
    Path("set/masks/train").mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.eye(48, 64, dtype=np.uint8)).save(f"set/masks/train/{stem}.png")


def test_each_choice_is_the_best_by_a_double_loop():
    counts = torch.randint(0, 30, (15, 6)).float() * (torch.rand(15, 6) < 0.5)

    def covered(rows):
        parts = zip(counts.sum(dim=0).tolist(), counts[rows].sum(dim=0).tolist(), strict=True)
        return sum(math.sqrt(size) * math.log(1 + chosen / 2) for size, chosen in parts)

    taken = [3, 8]
    for row in covering(counts, taken[:], 13):
        assert row not in taken
        best = max(covered([*taken, other]) for other in range(15) if other not in taken)
        assert covered([*taken, row]) == pytest.approx(best)
        taken.append(row)


def test_the_first_images_hold_every_kind_of_thing_and_are_of_train(network, root):
    assert stems(runs.suggest(root, {"model": network}, count=2)) == ["redgreen", "blue"]


def test_images_with_masks_count_as_chosen_unless_all_have_one(network, root):
    mask("redgreen")
    result = runs.suggest(root, {"model": network}, count=1)
    assert (stems(result), result.details["labelled"]) == (["blue"], 1)
    with pytest.raises(UserError, match="only 11 image"):
        runs.suggest(root, {"model": network})
    for path in Path("set/images/train").iterdir():
        mask(path.stem)
    assert stems(runs.suggest(root, {"model": network}, count=2)) == ["redgreen", "blue"]


def test_the_command_gives_paths_and_a_sheet_and_passes_over_a_corrupt_file(cli, root, unlabelled):
    Path("set/images/train/corrupt.png").write_text("no image")
    flags = ("--model", unlabelled / "start", "--data.max_unreadable", 0.2, "--json")
    found = json.loads(cli("suggest", root, *flags).out)
    assert sorted(found["images"]) == sorted(str(path) for path in Path("set/images/train").glob("[!c]*"))
    assert Path(found["contact_sheet"]).is_file()
