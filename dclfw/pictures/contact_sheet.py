"""Some images of each split, with their masks laid over them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.pictures.classes import add_legend, colors_of
from dclfw.pictures.pairs import displayable

COLUMNS = 6
_OPACITY = 0.5
_LONGEST_NAME = 26


class Tile(NamedTuple):
    name: str
    image: Tensor
    """(C, H, W), from 0 to 1."""
    labels: Tensor | None


def contact_sheet(splits: Mapping[str, Sequence[Tile]], names: Mapping[int, str]) -> Figure:
    """Give each split a row of images, and below it a row with their masks if any has one."""
    labelled = [tile.labels.numpy() for tiles in splits.values() for tile in tiles if tile.labels is not None]
    shown = np.setdiff1d(np.concatenate([[IGNORE], *map(np.unique, labelled)]), [IGNORE])
    rows = [
        (split, tiles, overlaid)
        for split, tiles in splits.items()
        for overlaid in (False, True)
        if not overlaid or any(tile.labels is not None for tile in tiles)
    ]
    figure = Figure((2.2 * COLUMNS, 0.8 + 2 * len(rows)), layout="constrained", dpi=100)
    for row, (split, tiles, overlaid) in zip(figure.subplots(len(rows), COLUMNS, squeeze=False), rows, strict=True):
        for axis in row:
            axis.set_axis_off()
        for axis, tile in zip(row, tiles, strict=False):
            if not overlaid:
                axis.imshow(displayable(tile.image).numpy())
                axis.set_title(f"{split}: {tile.name[-_LONGEST_NAME:]}", size=8, parse_math=False)
            elif tile.labels is not None:
                axis.imshow(overlay(tile.image, tile.labels, shown), interpolation="nearest")
    if len(shown):
        add_legend(figure, shown, names)
    return figure


def overlay(image: Tensor, labels: Tensor, classes: np.ndarray) -> np.ndarray:
    """Tint an image (C, H, W) by its labels, which are among the sorted ``classes``. Ignored pixels get darker."""
    return (1 - _OPACITY) * displayable(image).numpy() + _OPACITY * colors_of(labels.numpy(), classes)
