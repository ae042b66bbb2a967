"""Turning a batch's crops by right angles, with all that lies over them."""

from collections.abc import Sequence

import torch
from torch import Tensor


def turned_in_turn(tensors: Sequence[Tensor], first: int) -> list[Tensor]:
    """Turn each image of some tensors (N, ..., H, W) a quarter further than the one before, or a half if H is not W.

    The first image gets ``first`` such turns. Nothing is drawn, so a batch is turned alike on any number of devices.
    """
    step = 1 if all(tensor.shape[-2] == tensor.shape[-1] for tensor in tensors) else 2
    return [
        torch.stack([image.rot90(step * number, (-2, -1)) for number, image in enumerate(tensor, first)])
        for tensor in tensors
    ]
