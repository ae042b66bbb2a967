import numpy as np
import pytest

from dclfw import BlockMask


def test_block_masks():
    rng = np.random.default_rng(0)
    masks = np.array([BlockMask().draw(rng, 224, 224) for _ in range(600)])
    shares = masks.mean(axis=(1, 2))
    assert (shares == 0).mean() == pytest.approx(0.5, abs=0.06)
    assert shares.max() <= 0.5
    assert shares[shares > 0].mean() == pytest.approx(0.3, abs=0.025)
    assert (masks[:, 1:] & masks[:, :-1]).sum() / masks[:, 1:].sum() > 0.7, "blocks, not scattered patches"
