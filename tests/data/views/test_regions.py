import torch

from dclfw import Crop, Regions
from dclfw.core import geometry
from support import views_of


def test_jitter_and_cutout():
    first, second = views_of(Crop(112, scale=None), Crop(112, scale=None), regions=Regions(count=1, cutout=1))
    moved = (first.regions - second.regions).abs().amax(dim=-1).flatten()
    assert 5 < (moved > 0).sum() < 19
    assert moved.max() < 0.2 * 0.5
    blanked = (second.images != second.original).any(dim=1).float().mean(dim=(1, 2))
    shares = blanked / geometry.sizes(second.regions).prod(dim=-1).flatten()
    assert 0.1 < shares.median() < shares.max() < 0.32
    assert torch.equal(first.images, first.original)
