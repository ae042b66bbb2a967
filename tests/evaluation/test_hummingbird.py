"""The protocol of open-hummingbird-eval."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import dclfw
from dclfw import UserError, runs
from dclfw.data.views.crop import Crop
from dclfw.evaluation import hummingbird

SIDE, PATCH, CLASSES = 48, 16, 3


def write_split(split, count, rng, renamed):
    """Write images whose colors tell their classes, with some void. Return their pixels and masks."""
    examples = []
    for index in range(count):
        mask = rng.integers(CLASSES, size=(4, 4)).repeat(12, 0).repeat(12, 1)
        image = (120 * np.eye(3)[mask] + rng.integers(130, size=(SIDE, SIDE, 3))).astype(np.uint8)
        mask = np.array(renamed, np.uint8)[mask]
        mask[rng.integers(SIDE - 9) :][:9] = 255
        for kind, pixels in (("images", image), ("masks", mask)):
            Path(f"set/{kind}/{split}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"set/{kind}/{split}/{split}{chr(97 + index)}.png")
        examples.append((image, mask))
    return examples


@torch.no_grad()
def by_a_plain_loop(network, train, val):
    def features(image):
        pixels = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.255]
        return F.normalize(network(torch.tensor(pixels).float().permute(2, 0, 1)), dim=0)

    cells = list(np.ndindex(SIDE // PATCH, SIDE // PATCH))
    memory = []
    for (image, mask), _ in itertools.product(train, range(2)):
        for row, col in cells:
            part = mask[row * PATCH :, col * PATCH :][:PATCH, :PATCH]
            shares = np.bincount(np.where(part == 255, 0, part).flatten(), minlength=CLASSES) / PATCH**2
            memory.append((features(image)[:, row, col], shares))
    table = np.zeros((CLASSES, CLASSES))
    for image, mask in val:
        votes = torch.zeros(1, CLASSES, SIDE // PATCH, SIDE // PATCH)
        for row, col in cells:
            query = features(image)[:, row, col]
            nearest = sorted(((float(query @ key), tuple(shares)) for key, shares in memory), reverse=True)[:30]
            weights = np.exp([cosine / 0.02 for cosine, _ in nearest])
            votes[0, :, row, col] = torch.tensor(weights @ [shares for _, shares in nearest] / weights.sum())
        predicted = F.interpolate(votes, (SIDE, SIDE), mode="bilinear")[0].argmax(dim=0).numpy()
        np.add.at(table, (predicted[mask != 255], mask[mask != 255]), 1)
    ious = table / (table.sum(axis=0) + table.sum(axis=1)[:, None] - table)
    return max(ious[range(CLASSES), order].mean() for order in itertools.permutations(range(CLASSES)))


@pytest.fixture
def scene():
    rng = np.random.default_rng(0)
    train, val = write_split("train", 6, rng, (0, 1, 2)), write_split("val", 3, rng, (1, 2, 0))
    network = torch.nn.Conv2d(3, 8, PATCH, PATCH)
    network.weight.data = torch.randn(8, 3, 1, 1).expand(-1, -1, PATCH, PATCH) / PATCH**2
    return network, train, val


def evaluate(network, **settings):
    encoder = dclfw.ModuleEncoder(network, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
    sizes = {"data.root": "set", "data.probe_size": [SIDE + 15, SIDE + 1]}
    return runs.evaluate(encoder, {**sizes, **settings}, config="knn/hummingbird").metrics


def test_whole_views_score_as_in_a_plain_loop(scene, monkeypatch):
    monkeypatch.setattr(hummingbird, "Crop", lambda size, *_, **__: Crop(size, scale=None, flip=0))
    assert evaluate(scene[0])["probe/miou"] == pytest.approx(by_a_plain_loop(*scene), abs=1e-6)


def test_each_view_gives_as_many_patches(scene):
    assert evaluate(scene[0], **{"knn.memory_size": 59})["probe/patches"] == 6 * 2 * 4
    with pytest.raises(UserError, match="at least 12"):
        evaluate(scene[0], **{"knn.memory_size": 11})


def test_each_jitter_comes_in_half_of_the_views_by_itself():
    rng = np.random.default_rng(0)
    changes = np.array([hummingbird._EachJitterApart().draw(rng)[:4] for _ in range(2000)]) - [1, 1, 1, 0]
    assert np.abs(changes).max(axis=0) == pytest.approx(0.1, abs=0.002)
    assert (changes != 0).mean(axis=0) == pytest.approx(0.5, abs=0.04)
    assert (changes != 0).all(axis=1).mean() == pytest.approx(1 / 16, abs=0.02)
