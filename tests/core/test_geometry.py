import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

from dclfw.core import geometry


@pytest.mark.parametrize(("grid", "samples"), [((8, 8), 1), ((4, 4), 2)])
@pytest.mark.parametrize("channels", [1, 3, 12])
def test_resample_is_roi_align(grid, samples, channels):
    maps, boxes = torch.randn(16, channels, 8, 8), geometry.ordered(torch.rand(16, 4))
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
