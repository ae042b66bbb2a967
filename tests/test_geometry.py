"""Boxes, crops and samplers, mostly on an image whose pixels are their own coordinates."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import roi_align
from torchvision.transforms import RandomResizedCrop

from dclfw import Crop, Distance, Encoding, GridSampler, OverlapSampler, TensorSource, geometry
from dclfw.data.batches import Batches
from dclfw.data.order import Request
from support import coordinate_image


@pytest.fixture(scope="module")
def encodings():
    """64 pairs of crops through an "encoder" whose features are the mean coordinates under each cell."""
    source = TensorSource(coordinate_image(400, 300)[None])
    batch = Batches(source, [Crop(56), Crop(56)], seed=0)[Request([0] * 64, range(64))]
    assert 16 < sum(view.boxes[:, 0] > view.boxes[:, 2] for view in batch.views).eq(1).sum() < 48, "some are mirrored"
    return [Encoding(view, (F.avg_pool2d(view.images, 4),), None) for view in batch.views]


def test_grid_boxes_are_where_the_pixels_came_from(encodings):
    patches = GridSampler()(encodings[0], encodings[1].view)
    torch.testing.assert_close(patches.features[..., :2], geometry.centers(patches.boxes), atol=2e-3, rtol=0)
    torch.testing.assert_close(patches.colors(), patches.features, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [None, 5])
def test_overlap_makes_an_index_the_same_region(encodings, size):
    first, second = (OverlapSampler(size)(own, other.view) for own, other in (encodings, encodings[::-1]))
    assert torch.equal(first.boxes, second.boxes)
    assert torch.equal(first.valid, second.valid)
    assert 0 < (~first.valid[:, 0]).sum() < 8
    for patches, encoding in zip((first, second), encodings, strict=True):
        cell = geometry.sizes(encoding.view.boxes).abs()[:, None] / 14
        error = ((patches.features[..., :2] - geometry.centers(patches.boxes)).abs() / cell)[patches.valid]
        assert error.median() < 0.01
        assert error.max() < 0.55, "within half a cell of its edge a map can only repeat that cell"


def test_distance_pairs_cover_the_same_area(encodings):
    first, second = (GridSampler()(encoding, encoding.view) for encoding in encodings)
    paired = Distance(0.7)(first, second).matrix
    diagonals = [geometry.sizes(encoding.view.boxes).norm(dim=-1) / 14 for encoding in encodings]
    distance = torch.cdist(first.features, second.features) / torch.maximum(*diagonals)[:, None, None]
    assert distance[paired].max() < 0.72
    assert distance[~paired].min() > 0.68


@pytest.mark.parametrize(("grid", "samples"), [((8, 8), 1), ((4, 4), 2)])
def test_resample_is_roi_align(grid, samples):
    maps, boxes = torch.randn(16, 3, 8, 8), geometry.ordered(torch.rand(16, 4))
    expected = roi_align(maps, list(8 * boxes[:, None]), grid, sampling_ratio=samples, aligned=True)
    torch.testing.assert_close(geometry.resample(maps, boxes, grid), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        geometry.resample(maps, boxes[:, [2, 1, 0, 3]], grid), expected.flip(-1), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("seed", range(3))
def test_majority_labels_against_counting(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 3, (6, 9))
    fine = labels.repeat(10, 0).repeat(10, 1)
    for _ in range(50):
        (x0, x1), (y0, y1) = np.sort(rng.choice(91, 2, replace=False)), np.sort(rng.choice(61, 2, replace=False))
        counts = np.bincount(fine[y0:y1, x0:x1].ravel() + 1, minlength=4)
        box = torch.tensor([[[x0 / 90, y0 / 60, x1 / 90, y1 / 60]]])
        assert counts[geometry.majority_labels(torch.tensor(labels)[None], box).item() + 1] == counts.max()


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
