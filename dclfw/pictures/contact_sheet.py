"""Sheets of small images: some of each split with their masks laid over them, or those of a ranking."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.data.source import as_float
from dclfw.pictures.classes import add_legend, colors_of
from dclfw.pictures.pairs import displayable

COLUMNS = 6
_OPACITY = 0.5
_LONGEST_NAME = 26
_TILE_SIDE = 256


class Tile(NamedTuple):
    """One image of the sheet."""

    name: str
    image: Tensor
    """(C, H, W), from 0 to 1."""
    labels: Tensor | None
    """(H, W), or None if the image has no mask."""


def tile_of(name: str, image: Tensor, labels: Tensor | None = None) -> Tile:
    """Return a small copy of a source's image (C, H, W), and of its labels (H, W)."""
    shrink = min(1, _TILE_SIDE / max(image.shape[1:]))
    size = [max(1, round(side * shrink)) for side in image.shape[1:]]
    if labels is not None:
        labels = F.interpolate(labels[None, None].float(), size, mode="nearest-exact")[0, 0].long()
    return Tile(name, F.interpolate(as_float(image)[None], size, mode="area")[0], labels)


def ranked_sheet(tiles: Sequence[Tile]) -> Figure:
    """Return a figure of the tiles in their order, each with its number."""
    figure, grid = _empty_sheet(math.ceil(len(tiles) / COLUMNS))
    for number, (axes, tile) in enumerate(zip(grid.flat, tiles, strict=False), 1):
        _show(axes, number, tile)
    return figure


def contact_sheet(splits: Mapping[str, Sequence[Tile]], names: Mapping[int, str]) -> Figure:
    """Return a figure with a row of images for each split, and below it a row with their masks if any has one."""
    classes = _classes_in([tile for tiles in splits.values() for tile in tiles])
    labelled_splits = [split for split, tiles in splits.items() if any(tile.labels is not None for tile in tiles)]
    figure, grid = _empty_sheet(len(splits) + len(labelled_splits))
    rows = iter(grid)
    for split, tiles in splits.items():
        for axes, tile in zip(next(rows), tiles, strict=False):
            _show(axes, split, tile)
        if split in labelled_splits:
            for axes, tile in zip(next(rows), tiles, strict=False):
                if tile.labels is not None:
                    axes.imshow(overlay(tile.image, tile.labels, classes), interpolation="nearest")
    if len(classes):
        add_legend(figure, classes, names)
    return figure


def _empty_sheet(rows: int) -> tuple[Figure, np.ndarray]:
    """Return a figure, and its axes (rows, ``COLUMNS``)."""
    figure = Figure((2.2 * COLUMNS, 0.8 + 2 * rows), layout="constrained", dpi=100)
    grid = figure.subplots(rows, COLUMNS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    return figure, grid


def _show(axes: Axes, label: object, tile: Tile) -> None:
    axes.imshow(displayable(tile.image).numpy())
    axes.set_title(f"{label}: {tile.name[-_LONGEST_NAME:]}", size=8, parse_math=False)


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
