import torch

import dclfw


def test_the_pyramid_is_torchvisions():
    from torchvision.ops import FeaturePyramidNetwork

    ours, theirs = dclfw.FPN(4, levels=3), FeaturePyramidNetwork([3, 5, 6], 4, norm_layer=torch.nn.BatchNorm2d)
    ours.build((2, 3, 5, 6))
    theirs.inner_blocks.load_state_dict(ours.lateral.state_dict())
    theirs.layer_blocks.load_state_dict(ours.output.state_dict())
    maps = tuple(torch.randn(2, width, side, side) for width, side in ((2, 14), (3, 7), (5, 4), (6, 2)))
    torch.testing.assert_close(ours(maps), tuple(theirs(dict(enumerate(maps[1:]))).values()))
