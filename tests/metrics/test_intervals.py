import math

import numpy as np
import pytest
import torch

from dclfw.metrics.scores.intervals import difference_interval, miou_interval
from dclfw.metrics.scores.probe import mean_iou


def scenes(rng, count, classes=6):
    """The labelled pixels (count, classes) of images that differ widely, and how hard each class is in each."""
    present = rng.random((count, classes)) < np.linspace(1, 0.4, classes)
    pixels = 1000 * present * rng.lognormal(np.linspace(1, -1, classes), 0.7, (count, classes))
    return pixels.round(), np.linspace(2, 0, classes) + rng.normal(0, 0.7, (count, 1))


def scored(rng, pixels, ease):
    """The counts of a model that mistakes a class for the next one."""
    hits = (pixels / (1 + np.exp(-ease - rng.normal(0, 0.5, pixels.shape)))).round()
    return torch.tensor(np.stack([hits, hits + np.roll(pixels - hits, 1, axis=1), pixels], axis=2)).long()


@pytest.mark.parametrize("images", [3, 6, 30])
def test_the_intervals_hold_the_truth_19_times_in_20(images):
    rng = np.random.default_rng(0)
    pixels, ease = scenes(rng, 400 * images)
    first, second = scored(rng, pixels, ease + 0.3), scored(rng, pixels, ease)
    truth, gain = mean_iou(first.sum(dim=0)), mean_iou(first.sum(dim=0)) - mean_iou(second.sum(dim=0))
    alone = [miou_interval(part) for part in first.split(images)]
    paired = [difference_interval(*parts) for parts in zip(first.split(images), second.split(images), strict=True)]
    assert np.mean([low <= truth <= high for low, high in alone]) > 0.92
    assert np.mean([low <= gain <= high for low, high in paired]) > 0.92
    if images == 30:
        assert np.mean([low > 0 for low, _ in paired]) > 0.8, "a real gain is found"


def test_four_images_and_their_copies_tell_no_models_apart():
    rng = np.random.default_rng(0)
    pixels, ease = scenes(rng, 4)
    first, second = scored(rng, pixels, ease + 3), scored(rng, pixels, ease - 1)
    assert difference_interval(first, second).low == difference_interval(second, first).high == 0
    copies, groups = (first.repeat(10, 1, 1), second.repeat(10, 1, 1)), [7, 3, 5, 0] * 10
    assert difference_interval(*copies).low > 0
    assert difference_interval(*copies, groups) == pytest.approx(difference_interval(first, second))
    assert miou_interval(copies[0], groups) == pytest.approx(miou_interval(first))


def test_what_few_or_other_images_cannot_say():
    perfect = torch.full((4, 2, 3), 50)
    assert miou_interval(perfect) == pytest.approx((1 - 3.182 * 0.1 / 4, 1))
    assert miou_interval(perfect, [0] * 4) == miou_interval(torch.cat([perfect[:1], 0 * perfect])) == (0, 1)
    assert math.isnan(miou_interval(0 * perfect).low)
    assert math.isnan(difference_interval(perfect, perfect[:3]).low)
    assert math.isnan(difference_interval(perfect, 2 * perfect).high)
