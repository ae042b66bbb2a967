"""A color for each class, and the legend that names them."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dclfw.core.geometry import IGNORE

PALETTE = np.array([color for name in ("tab20", "tab20b", "tab20c") for color in colormaps[name](range(20))])[:, :3]
PALETTE[:20] = np.concatenate([PALETTE[:20:2], PALETTE[1:20:2]])  # distinct hues first, their tints after
LONGEST_NAME = 30


def colors_of(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Color labels (H, W) by their places among the sorted ``classes``. Ignored pixels are black."""
    return PALETTE[np.searchsorted(classes, labels) % len(PALETTE)] * (labels != IGNORE)[..., None]


def add_legend(figure: Figure, classes: np.ndarray, names: Mapping[int, str]) -> None:
    """Name as many of the sorted ``classes`` below a figure as there are colors."""
    handles = [
        Patch(color=color, label=f"{index} {names.get(index, '')[:LONGEST_NAME]}")
        for index, color in zip(classes.tolist(), PALETTE, strict=False)
    ]
    for text in figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False).get_texts():
        text.set_parse_math(False)
