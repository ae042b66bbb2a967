"""A labelled image as a head is fitted on it: its features, and a tally in which every labelled pixel counts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.prediction.edges import guide_of


class Tally(NamedTuple):
    """An image's labels on a coarse grid. There is an entry for each class in each cell that holds it."""

    grid: tuple[int, int]
    cells: Tensor
    """(entries,), counted row by row."""
    classes: Tensor
    """(entries,)."""
    pixels: Tensor
    """(entries,), how many of the cell's pixels have the class."""

    @classmethod
    def of(cls, labels: Tensor, grid: tuple[int, int]) -> "Tally":
        """Count labels (H, W) on a grid that is no finer than they are."""
        is_labelled = labels != IGNORE
        present = classes_in(labels)
        kinds = max(1, len(present))
        cells = _coarser(labels.shape, grid)[is_labelled]
        counts = (cells * kinds + torch.searchsorted(present, labels[is_labelled].long())).bincount()
        entries = counts.nonzero()[:, 0]
        return cls(grid, (entries // kinds).int(), present[entries % kinds].int(), counts[entries].int())

    def shares(self, classes: Tensor, patches: Sequence[int]) -> Tensor:
        """Return (patches, classes): each class's share of the labelled pixels in each patch of a grid.

        So a patch with a single click teaches as much as one that is painted all over.
        """
        places = _coarser(self.grid, patches).flatten()[self.cells]
        columns = torch.searchsorted(classes, self.classes.long())
        pixels = torch.zeros(patches[0] * patches[1], len(classes))
        pixels.index_put_((places, columns), self.pixels.float(), accumulate=True)
        return pixels / pixels.sum(dim=1, keepdim=True).clamp(min=1)

    def counts(self, predicted: Tensor) -> Tensor:
        """Return the ``class_counts`` of all labelled pixels, given a predicted class for each cell of the grid."""
        guesses = predicted.flatten()[self.cells].long()
        labels = self.classes.long()
        pixels = self.pixels.long()
        is_right = guesses == labels
        counts = torch.zeros(int(torch.cat([predicted.flatten(), labels]).max()) + 1, 3, dtype=torch.long)
        counts[:, 0].index_add_(0, labels[is_right], pixels[is_right])
        counts[:, 1].index_add_(0, guesses, pixels)
        counts[:, 2].index_add_(0, labels, pixels)
        return counts


class Example(NamedTuple):
    """One labelled image, or a piece of a large one."""

    maps: Sequence[Tensor]
    """The features (D, h, w) at each scale."""
    tally: Tally
    guide: Tensor | None = None
    """The colors that the last map's classes are enlarged along."""


def example_of(encoder: Encoder, tilings: Sequence[Tiling], image: Tensor, labels: Tensor) -> Example:
    """Encode an image (C, H, W) that has the labels (H, W)."""
    return example_from([tiled_map(encoder, image, tiling) for tiling in tilings], image, labels)


def example_from(maps: Sequence[Tensor], image: Tensor, labels: Tensor) -> Example:
    """Return the example of an image whose features are known."""
    guide = guide_of(image[None], *maps[-1].shape[1:])[0]
    # A head predicts on the guide's cells, so a finer tally would tell no more.
    grid = min(labels.shape[0], guide.shape[1]), min(labels.shape[1], guide.shape[2])
    return Example(maps, Tally.of(labels, grid), guide)


def classes_in(labels: Tensor) -> Tensor:
    """Return the classes that occur in labels of any shape, in order."""
    return labels[labels != IGNORE].bincount().nonzero()[:, 0]


def _coarser(fine: Sequence[int], coarse: Sequence[int]) -> Tensor:
    """Return, for each cell of a grid, the cell of another grid that its center lies in."""
    rows = (2 * torch.arange(fine[0]) + 1) * coarse[0] // (2 * fine[0])
    cols = (2 * torch.arange(fine[1]) + 1) * coarse[1] // (2 * fine[1])
    return rows[:, None] * coarse[1] + cols
