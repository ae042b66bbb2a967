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
    """One image of the sheet."""

    name: str
    image: Tensor
    """(C, H, W), from 0 to 1."""
    labels: Tensor | None
    """(H, W), or None if the image has no mask."""


def contact_sheet(splits: Mapping[str, Sequence[Tile]], names: Mapping[int, str]) -> Figure:
    """Return a figure with a row of images for each split, and below it a row with their masks if any has one."""
    classes = _classes_in([tile for tiles in splits.values() for tile in tiles])
    labelled_splits = [split for split, tiles in splits.items() if any(tile.labels is not None for tile in tiles)]
    row_count = len(splits) + len(labelled_splits)
    figure = Figure((2.2 * COLUMNS, 0.8 + 2 * row_count), layout="constrained", dpi=100)
    grid = figure.subplots(row_count, COLUMNS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    rows = iter(grid)
    for split, tiles in splits.items():
        for axes, tile in zip(next(rows), tiles, strict=False):
            axes.imshow(displayable(tile.image).numpy())
            axes.set_title(f"{split}: {tile.name[-_LONGEST_NAME:]}", size=8, parse_math=False)
        if split in labelled_splits:
            for axes, tile in zip(next(rows), tiles, strict=False):
                if tile.labels is not None:
                    axes.imshow(overlay(tile.image, tile.labels, classes), interpolation="nearest")
    if len(classes):
        add_legend(figure, classes, names)
    return figure


def _classes_in(tiles: Sequence[Tile]) -> np.ndarray:
    """Return the classes that occur in the tiles' masks, sorted."""
    classes: set[int] = set()
    for tile in tiles:
        if tile.labels is not None:
            classes.update(np.unique(tile.labels.numpy()).tolist())
    return np.array(sorted(classes - {IGNORE}), dtype=np.int64)


def overlay(image: Tensor, labels: Tensor, classes: np.ndarray) -> np.ndarray:
    """Return an image (C, H, W) as (H, W, 3), tinted by its labels (H, W) among the sorted ``classes``."""
    return (1 - _OPACITY) * displayable(image).numpy() + _OPACITY * colors_of(labels.numpy(), classes)
