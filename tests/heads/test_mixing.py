import pytest
import torch

import dclfw
from support import grid_patches


@pytest.mark.parametrize(("size", "per_patch"), [(1, 1), (3, 361 / 49), (5, 841 / 49), ("all", 49)])
def test_a_window_average_widens_the_diagnosed_b(size, per_patch):
    patches, counts = grid_patches((7, 7)), dclfw.PairCounts()
    counts.update(dclfw.Pairs(patches, patches, torch.eye(49), mixing=dclfw.WindowAverage(size)(patches)[1]))
    assert counts.compute()["per_patch"] == pytest.approx(per_patch)
