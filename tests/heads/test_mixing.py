import pytest
import torch

import dclfw
from support import grid_patches


@pytest.mark.parametrize(("size", "radius"), [(1, 0), (3, 1), (5, 2), ("all", 6)])
def test_a_window_average_widens_the_diagnosed_b(size, radius):
    windows = [range(max(0, place - radius), min(7, place + radius + 1)) for place in range(7)]
    shares = [[1 / len(window) for window in windows if place in window] for place in range(7)]
    per_patch = (sum(sum(own) ** 2 / sum(share**2 for share in own) for own in shares) / 7) ** 2  # rows times columns
    patches, counts = grid_patches((7, 7)), dclfw.PairCounts()
    counts.update(dclfw.Pairs(patches, patches, torch.eye(49), mixing=dclfw.WindowAverage(size)(patches)[1]))
    assert counts.compute()["per_patch"] == pytest.approx(per_patch)
