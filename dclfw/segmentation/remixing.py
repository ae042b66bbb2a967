"""Turning a batch's crops and pasting them into each other, with all that lies over them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_GRID = 8  # a pasted rectangle's corners are at such fractions of the sides, so that it is the same in coarser maps
_SIDES = (2, 6)  # the least and the most of those that its sides have


def remixed(tensors: Sequence[Tensor], step: int, first: int = 0) -> list[Tensor]:
    """Change the images of some tensors (N, ..., H, W) alike.

    Each is turned a quarter further than the one before, or a half if H is not W. Every second one then gets a
    rectangle of the one before it, as in CutMix (Yun et al., 2019). Both follow from the ``step`` and from the image's
    place in the global batch, where this batch begins at ``first``.
    """
    quarters = 1 if all(tensor.shape[-2] == tensor.shape[-1] for tensor in tensors) else 2
    changed = [
        torch.stack([image.rot90(quarters * number, (-2, -1)) for number, image in enumerate(tensor, step + first)])
        for tensor in tensors
    ]
    for place in range(1, len(tensors[0]), 2):
        rng = np.random.default_rng((step, first + place))
        sides = rng.integers(*_SIDES, size=2, endpoint=True)
        starts = rng.integers(_GRID - sides, endpoint=True)
        for tensor in changed:
            top, left = starts * tensor.shape[-2:] // _GRID
            bottom, right = (starts + sides) * tensor.shape[-2:] // _GRID
            tensor[place, ..., top:bottom, left:right] = tensor[place - 1, ..., top:bottom, left:right]
    return changed
