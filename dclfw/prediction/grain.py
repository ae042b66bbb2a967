"""An image's grain: how its finest detail falls off. Cutting and tiling keep it, and resizing changes it."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.spacing import evenly_spaced
from dclfw.data.source import as_float

_SIDE = 32
_MOST_PER_SIDE = 16
_FREQUENCIES = (0.125, 0.2, 0.3, 0.4, 0.5, 0.8)  # the ends of the bands, in cycles per pixel
_LEAST_POWER = 1e-4  # about that of rounding to 8 bits


def grain_of(image: Tensor, shrink: int = 1) -> Tensor:
    """Return (4,), the steps in log power between the finest bands of an image (C, H, W) that is shrunk by a factor.

    It is measured in the busier half of some small squares, and so depends little on what the image shows.
    """
    height, width = (min(length, shrink * _SIDE) for length in image.shape[1:])
    corners = [(top, left) for top in _starts(image.shape[1], height) for left in _starts(image.shape[2], width)]
    squares = torch.stack([image[:, top : top + height, left : left + width] for top, left in corners])
    gray = as_float(squares).mean(dim=1, keepdim=True)
    gray = F.interpolate(gray, (_SIDE, _SIDE), mode="bicubic", antialias=True)[:, 0]
    taper = torch.hann_window(_SIDE)
    power = torch.fft.rfft2((gray - gray.mean(dim=(1, 2), keepdim=True)) * taper[:, None] * taper).abs().square()
    frequency = torch.hypot(torch.fft.fftfreq(_SIDE)[:, None], torch.fft.rfftfreq(_SIDE))
    in_bands = [(low < frequency) & (frequency <= high) for low, high in pairwise(_FREQUENCIES)]
    bands = torch.stack([power[:, is_in].mean(dim=1) for is_in in in_bands], dim=1)
    busy = bands[bands[:, 0] >= bands[:, 0].median().clamp(min=_LEAST_POWER)]
    return ((busy if len(busy) else bands) + _LEAST_POWER).log().mean(dim=0).diff()


def _starts(length: int, side: int) -> list[int]:
    """Return where the squares begin along one side of an image. They overlap by up to a half."""
    room = length - side + 1
    return list(evenly_spaced(room, min(_MOST_PER_SIDE, math.ceil(2 * room / side))))
