import numpy as np
import pytest
import torch
from torchvision.transforms import RandomResizedCrop

from dclfw import Crop


def test_crops_are_distributed_like_torchvisions():
    rng, image = np.random.default_rng(0), torch.empty(3, 375, 500)
    ours = np.array([Crop().draw(rng, 500, 375)[:4] for _ in range(3000)])
    theirs = np.array([RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)])
    np.testing.assert_allclose(
        np.percentile(ours, [25, 50, 75], 0), np.percentile(theirs[:, [1, 0, 3, 2]], [25, 50, 75], 0), atol=9
    )


@pytest.mark.parametrize(("width", "height"), [(1, 1), (1000, 3), (2, 700)])
def test_crops_stay_inside_odd_images(width, height):
    rng = np.random.default_rng(0)
    for _ in range(50):
        window = Crop(8).draw(rng, width, height)
        assert 0 <= window.left < window.left + window.width <= width
        assert 0 <= window.top < window.top + window.height <= height


@pytest.mark.parametrize(("width", "height"), [(1600, 100), (100, 1600)])
def test_views_of_a_strip_reach_all_of_it_and_meet(width, height):
    rng, crop = np.random.default_rng(0), Crop(min_overlap=0.3)
    seen = np.zeros((height, width))
    for _ in range(400):
        first = crop.draw(rng, width, height)
        assert crop.draw(rng, width, height, first).overlap(first) >= 0.3
        seen[first.top : first.top + first.height, first.left : first.left + first.width] += 1
    sixteenths = seen.mean(axis=int(height > width)).reshape(16, -1).mean(axis=1)
    assert sixteenths.min() > 0.5 * sixteenths.mean()


def test_min_overlap():
    rng, crop = np.random.default_rng(0), Crop(scale=(0.1, 0.4), min_overlap=0.5)
    firsts = [crop.draw(rng, 300, 200) for _ in range(200)]
    assert min(crop.draw(rng, 300, 200, first).overlap(first) for first in firsts) >= 0.5
    assert min(crop.draw(rng, 300, 200).overlap(first) for first in firsts) == 0
