"""A color for each class, and the legend that names them."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dclfw.core.geometry import IGNORE
from dclfw.pictures.canvas import to_pixels

LONGEST_NAME = 30

_COLUMNS = 5
_STRIP_DPI = 128  # a power of two, so that a width in pixels comes back exactly


def _palette() -> np.ndarray:
    """Return 60 colors (60, 3) from 0 to 1. The ten distinct hues come first, and their tints after them."""
    tab20, tab20b, tab20c = (colormaps[name](range(20))[:, :3] for name in ("tab20", "tab20b", "tab20c"))
    return np.concatenate([tab20[0::2], tab20[1::2], tab20b, tab20c])


PALETTE = _palette()


def colors_of(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return colors (H, W, 3) for labels (H, W), by their places among the sorted ``classes``. Ignored is black."""
    colors = PALETTE[np.searchsorted(classes, labels) % len(PALETTE)]
    colors[labels == IGNORE] = 0
    return colors


def legend_strip(classes: np.ndarray, names: Mapping[int, str], width: int) -> np.ndarray:
    """Return the legend as a picture (H, width, 3)."""
    rows = math.ceil(min(len(classes), len(PALETTE)) / _COLUMNS)
    figure = Figure((width / _STRIP_DPI, 0.15 + 0.22 * rows), dpi=_STRIP_DPI, layout="constrained")
    add_legend(figure, classes, names)
    return to_pixels(figure)


def add_legend(figure: Figure, classes: np.ndarray, names: Mapping[int, str]) -> None:
    """Name as many of the sorted ``classes`` below a figure as there are colors."""
    handles = [
        Patch(color=color, label=f"{index} {names.get(index, '')[:LONGEST_NAME]}")
        for index, color in zip(classes.tolist(), PALETTE, strict=False)
    ]
    legend = figure.legend(handles=handles, loc="outside lower center", ncols=_COLUMNS, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
