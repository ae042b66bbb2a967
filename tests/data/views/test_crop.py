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


def test_min_overlap():
    rng, crop = np.random.default_rng(0), Crop(scale=(0.1, 0.4), min_overlap=0.5)
    firsts = [crop.draw(rng, 300, 200) for _ in range(200)]
    assert min(crop.draw(rng, 300, 200, first).overlap(first) for first in firsts) >= 0.5
    assert min(crop.draw(rng, 300, 200).overlap(first) for first in firsts) == 0
