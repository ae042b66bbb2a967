"""Enlarging patches' class probabilities along an image's edges, by joint bilateral upsampling (Kopf et al., 2007)."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

FINER = 4
"""So many cells of the enlarged map lie along a patch's side."""

_DISTANCE = 0.5  # the deviation of the weights, in patches
_COLOR = 0.1  # the same in RGB, from 0 to 1
_MOST_COLOR_COST = 30.0  # so that a cell which is like no patch goes by the distances alone


def guide_of(images: Tensor, rows: int, cols: int) -> Tensor:
    """Return the colors of the cells in ``rows`` x ``cols`` patches of images (N, C, H, W), in the images' type."""
    return F.interpolate(images, (FINER * rows, FINER * cols), mode="bilinear", antialias=True)


def along_edges(probabilities: Tensor, guide: Tensor) -> Tensor:
    """Give each cell the mean of 3 x 3 patches, of which those count most that are near and have its color.

    Args:
        probabilities: (N, K, h, w), of the patches.
        guide: (N, C, 4h, 4w), the cells' colors from 0 to 1.

    Returns:
        (N, K, 4h, 4w).
    """
    rows, cols = probabilities.shape[2:]
    cells = F.pixel_unshuffle(guide, FINER).unflatten(1, (-1, FINER * FINER))  # (N, C, 16, h, w)
    colors = F.pad(cells.mean(dim=2), (1, 1, 1, 1), "replicate")
    padded = F.pad(probabilities, (1, 1, 1, 1), "replicate")
    within = (torch.arange(FINER, device=guide.device) + 0.5) / FINER - 0.5
    sums = weights = guide.new_zeros(())
    for down, across in product(range(3), repeat=2):
        patches = (..., None, slice(down, down + rows), slice(across, across + cols))
        distances = ((within - down + 1)[:, None].square() + (within - across + 1).square()).view(-1, 1, 1)
        differences = 3 * (cells - colors[patches]).square().mean(dim=1, keepdim=True)
        weight = (-distances / (2 * _DISTANCE**2) - (differences / (2 * _COLOR**2)).clamp(max=_MOST_COLOR_COST)).exp()
        sums = sums + weight * padded[patches]
        weights = weights + weight
    return F.pixel_shuffle((sums / weights).flatten(1, 2), FINER)
