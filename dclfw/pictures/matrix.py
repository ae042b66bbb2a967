"""A strategy matrix as pixels."""

import math

import numpy as np
import torch
from torch import Tensor

from dclfw.core import sparse

_SIDE = 512
_INK = (23, 74, 135)


def shrunk(matrix: Tensor) -> Tensor:
    """Return a dense or sparse B (M, M') as a dense one of at most 512 a side, with each block's largest weight."""
    rows, cols, values = sparse.entries(matrix.cpu())
    block = math.ceil(max(matrix.shape) / _SIDE)
    height, width = (math.ceil(side / block) for side in matrix.shape)
    places = rows // block * width + cols // block
    return torch.zeros(height * width).scatter_reduce_(0, places, values.float(), "amax").view(height, width)


def matrix_picture(matrix: Tensor) -> np.ndarray:
    """Return a picture of B (M, M'), from white for 0 to dark blue for its largest weight."""
    weights = shrunk(matrix)
    zoom = _SIDE // max(weights.shape)
    ink = (weights / weights.max().clamp(min=1e-30)).repeat_interleave(zoom, 0).repeat_interleave(zoom, 1)
    return (255 - ink[..., None] * (255 - torch.tensor(_INK))).round().byte().numpy()
