"""What each cluster holds: its color, its share of the pixels, and some crops."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from dclfw.pictures.classes import PALETTE

EXAMPLES = 8
"""How many crops each cluster is shown by."""

_SIDE = 96
_STRIPE = 4
_VEIL = 0.85  # the opacity of the hatching
_GAP = 4
_DPI = 100
_LABEL_WIDTH = 110
_MOST_ROWS = 20


def example(crop: Tensor, is_own: Tensor) -> np.ndarray:
    """Return a square crop (3, S, S) as the sheet shows it. Where it ``is_own`` (S, S) is clear, and the rest hatched.

    Dimming would not show on dark images, and would pass for a shadow on bright ones.
    """
    both = torch.cat([crop, is_own[None].float()])
    resized = F.interpolate(both[None], _SIDE, mode="bilinear", antialias=True)[0].clamp(0, 1).movedim(0, -1)
    places = torch.arange(_SIDE)
    hatching = 0.8 + 0.2 * ((places[:, None] + places) // _STRIPE % 2)
    veil = _VEIL * (1 - resized[..., 3:])
    return resized[..., :3].lerp(hatching[..., None], veil).numpy()


def cluster_sheet(shares: Sequence[float], crops: Sequence[Sequence[np.ndarray]]) -> Figure:
    """Return a row for each of the first clusters, given all ``shares`` and those clusters' crops (side, side, 3)."""
    columns = math.ceil(len(crops) / _MOST_ROWS)
    rows = math.ceil(len(crops) / columns)
    step = _SIDE + _GAP
    column_width = _LABEL_WIDTH + EXAMPLES * step + _GAP
    pixels = np.ones((rows * step + _GAP, columns * column_width, 3), np.float32)
    figure = Figure((pixels.shape[1] / _DPI, pixels.shape[0] / _DPI), dpi=_DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    for cluster, examples in enumerate(crops):
        top = _GAP + cluster % rows * step
        left = _GAP + cluster // rows * column_width
        band = pixels[top : top + _SIDE, left:]
        band[:, : _LABEL_WIDTH - _GAP] = PALETTE[cluster]
        for place, crop in enumerate(examples):
            band[:, _LABEL_WIDTH + place * step :][:, :_SIDE] = crop
        middle = (left + (_LABEL_WIDTH - _GAP) / 2, top + _SIDE / 2)
        box = {"facecolor": "white", "edgecolor": "none"}
        axes.text(*middle, f"{cluster}\n{shares[cluster]:.1%}", ha="center", va="center", size=13, bbox=box)
    axes.imshow(pixels, interpolation="nearest")
    return figure
