"""A strategy matrix as pixels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_SIDE = 512
_INK = (23, 74, 135)


def matrix_picture(matrix: Tensor) -> np.ndarray:
    """A dense B (M, M'), from white for 0 to dark blue for its largest weight."""
    weights = matrix.float().cpu()[None]
    if (shrink := -(-max(matrix.shape) // _SIDE)) > 1:
        weights = F.max_pool2d(weights, shrink, ceil_mode=True)
    zoom = _SIDE // max(weights.shape)
    ink = (weights[0] / weights.max().clamp(min=1e-30)).repeat_interleave(zoom, 0).repeat_interleave(zoom, 1)
    return (255 - ink[..., None] * (255 - torch.tensor(_INK))).round().byte().numpy()
