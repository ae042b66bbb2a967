import torch

import dclfw
from support import grid_patches


def test_prototypes_are_frozen_at_first():
    head = dclfw.Prototypes(8, [4], 4, freeze=0.1)
    head.build(4)
    for progress, moves in ((0.05, False), (0.1, True)):
        (gradient,) = torch.autograd.grad(
            head(grid_patches((2, 2))._replace(progress=progress))[0].sum(), head.directions
        )
        assert gradient.any() == moves
