"""The grid and overlap samplers, on an image whose pixels are their own coordinates."""

import pytest
import torch
import torch.nn.functional as F

from dclfw import Crop, Distance, Encoding, GridSampler, OverlapSampler, TensorSource
from dclfw.core import geometry
from dclfw.data.loading.batches import Batches
from dclfw.data.loading.order import BatchRequest
from support import coordinate_image


@pytest.fixture(scope="module")
def encodings():
    """64 pairs of crops through an "encoder" whose features are the mean coordinates under each cell."""
    source = TensorSource(coordinate_image(400, 300)[None])
    batch = Batches(source, [Crop(56), Crop(56)], seed=0)[BatchRequest([0] * 64, range(64))]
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
    corners = torch.stack([encoding.view.boxes.view(-1, 2, 2) for encoding in encodings])
    meet = (corners.amax(dim=2).amin(dim=0) > corners.amin(dim=2).amax(dim=0)).all(dim=1)
    assert not meet.all()
    assert torch.equal(first.valid, meet[:, None].expand_as(first.valid))
    for patches, encoding in zip((first, second), encodings, strict=True):
        cell = geometry.sizes(encoding.view.boxes).abs()[:, None] / 14
        error = ((patches.features[..., :2] - geometry.centers(patches.boxes)).abs() / cell)[patches.valid]
        assert error.median() < 0.01
        assert error.max() < 0.55, "within half a cell of its edge a map can only repeat that cell"


@pytest.mark.parametrize("size", [None, 7, 14, 28])
def test_a_view_that_is_paired_with_itself_gets_a_grid_over_all_of_it(encodings, size):
    encoding = encodings[0]
    patches = OverlapSampler(size)(encoding, encoding.view)
    side = size or 14
    resized = F.interpolate(encoding.maps[0], (side, side), mode="bilinear")
    assert patches.valid.all()
    torch.testing.assert_close(patches.features, resized.flatten(2).mT)
    # The map is flat in its outer half cells.
    error = (patches.features[..., :2] - geometry.centers(patches.boxes)).unflatten(1, (side, side))
    assert error[:, 1:-1, 1:-1].abs().max() < 2e-3


def test_distance_pairs_cover_the_same_area(encodings):
    first, second = (GridSampler()(encoding, encoding.view) for encoding in encodings)
    paired = Distance(0.7)(first, second).matrix
    diagonals = [geometry.sizes(encoding.view.boxes).norm(dim=-1) / 14 for encoding in encodings]
    distance = torch.cdist(first.features, second.features) / torch.maximum(*diagonals)[:, None, None]
    assert distance[paired].max() < 0.72
    assert distance[~paired].min() > 0.68
