import pytest
import torch
from torch import nn

from dclfw import UserError
from dclfw.encoders.module import as_encoder
from dclfw.features.tiles import Tiling, tiled_map


@pytest.mark.parametrize("grid", [(3, 5), (8, 10), (11, 8), (19, 37)])
def test_a_network_that_sees_only_its_own_patch_gives_the_whole_images_map(grid):
    encoder, image = as_encoder(nn.Conv2d(3, 5, 4, 4)).eval(), torch.rand(3, 4 * grid[0], 4 * grid[1])
    torch.testing.assert_close(tiled_map(encoder, image, Tiling(4, (8, 8))), encoder.feature_map(image[None])[0])


def test_tiles_leave_no_seam():
    """Padding changes the outermost patches of each tile, which must not show inside the image."""
    blur = nn.Sequential(nn.Conv2d(3, 1, 4, 4), nn.AvgPool2d(3, 1, 1))
    encoder, image = as_encoder(blur).eval(), torch.ones(3, 4 * 70, 4 * 90)
    whole = encoder.feature_map(image[None])[0, 0].detach()
    at_an_edge = (whole[0, 5] - whole[5, 5]).abs()
    assert (tiled_map(encoder, image, Tiling(4))[0] - whole).abs().max() < at_an_edge / 50


def test_a_map_beyond_the_limit_is_refused():
    encoder = as_encoder(nn.Conv2d(3, 256, 16, 16)).eval()
    with pytest.raises(UserError, match="smaller --scale"):
        tiled_map(encoder, torch.rand(3, 52, 52), Tiling(0.05))
