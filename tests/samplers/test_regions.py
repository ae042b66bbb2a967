import pytest
import torch

from dclfw import Crop, Regions, View
from dclfw.core import geometry
from dclfw.samplers.regions import read_regions
from support import BOXES, views_of


def test_paired_regions_cover_the_same_source_area():
    crops = Crop(112, scale=None), Crop(112, (0.5, 1)), Crop(56, (0.5, 1))
    views = views_of(*crops, regions=Regions(jitter=0, cutout=0))
    for group, other in enumerate(views[1:]):
        for view in (views[0], other):
            boxes = view.regions[:, group]
            read = read_regions((view.images,), view, boxes).mean(dim=(2, 3))[:, :2].view(-1, 4, 2)
            torch.testing.assert_close(read, geometry.centers(boxes), atol=5e-3, rtol=0)
        whole, clipped = views[0].regions[:, group], other.regions[:, group]
        assert (torch.cdist(whole, torch.tensor(BOXES).float()).amin(dim=-1) < 1e-3).all()
        common, meets = geometry.intersection(whole, other.boxes[:, None])
        assert meets.all()
        torch.testing.assert_close(clipped, common)


def test_a_region_goes_to_the_level_of_its_size():
    pyramid = tuple(torch.full((1, 1, 224 // stride, 224 // stride), float(stride)) for stride in (4, 8, 16, 32))
    boxes = torch.tensor([[(0, 0, side / 224, side / 224) for side in (47, 49, 95, 97, 191, 193, 224)]])
    read = read_regions(pyramid, View(None, torch.tensor([[0.0, 0, 1, 1]])), boxes)
    assert read[:, 0, 3, 3].tolist() == pytest.approx([4, 8, 8, 16, 16, 32, 32])
