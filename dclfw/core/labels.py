"""Bringing labels to a coarser grid, or into little memory, without losing a click, a scribble or a thin line."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dclfw.core.geometry import IGNORE, is_sparse

_PIXELS_AT_ONCE = 2**21  # bounds the memory for a mask of any size


def cells_of(length: int, cells: int, device: torch.device) -> Tensor:
    """Return the cell that holds the center of each of ``length`` pixels, on a side that has so many ``cells``."""
    return (2 * torch.arange(length, device=device) + 1) * cells // (2 * length)


def bands_of(labels: Tensor) -> list[slice]:
    """Return ranges of rows that cover the labels (H, W), each small enough to work on at once."""
    step = max(1, _PIXELS_AT_ONCE // labels.shape[1])
    return [slice(top, top + step) for top in range(0, len(labels), step)]


def nearest_labels(labels: Tensor, size: Sequence[int], rows: slice = slice(None)) -> Tensor:
    """Return these ``rows`` of the labels (H, W) at another size, each pixel with the label under its center."""
    down = cells_of(size[0], labels.shape[0], labels.device)
    across = cells_of(size[1], labels.shape[1], labels.device)
    return labels.index_select(0, down[rows]).index_select(1, across).long()


def resized_labels(labels: Tensor, size: Sequence[int]) -> Tensor:
    """Return labels (H, W) at another size. Of sparse labels, a cell gets a class if any of its pixels has one."""
    resized = nearest_labels(labels, size)
    if not is_sparse(labels):
        return resized
    cells, found, _ = _tally(labels, size)
    any_class = torch.full_like(resized, IGNORE).flatten().scatter_reduce(0, cells, found, "amax")
    return torch.where(resized == IGNORE, any_class.view_as(resized), resized)


def patch_shares(labels: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the share (M, C) of each patch of a grid that each class of the labels (H, W) covers, and those classes.

    Sparse labels speak for their whole patches, so that a click counts beside a scribble or a full mask.
    """
    cells, found, pixels = _tally(labels, grid)
    present, columns = found.unique(return_inverse=True)
    counts = pixels.new_zeros(grid[0] * grid[1], len(present)).index_put_((cells, columns), pixels, accumulate=True)
    is_class = present != IGNORE
    whole = counts[:, is_class] if is_sparse(labels) else counts
    return counts[:, is_class] / whole.sum(dim=1, keepdim=True).clamp(min=1), present[is_class]


def _tally(labels: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the cell, the label and the length of each run of pixels that have the same cell of a grid and label."""
    down = cells_of(labels.shape[0], grid[0], labels.device)
    across = cells_of(labels.shape[1], grid[1], labels.device)
    bands = [paired_runs(down[band, None] * grid[1] + across, labels[band]) for band in bands_of(labels)]
    cells, found, lengths = (torch.cat(column) for column in zip(*bands, strict=True))
    return cells, found, lengths


def paired_runs(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return both values and the length of each run in which neither of two maps of integers, from -1, changes.

    Neighboring pixels mostly agree, so there are far fewer runs to count than pixels.
    """
    keys = (first.long() << 32).add_(second).sub_(IGNORE)
    runs, lengths = keys.flatten().unique_consecutive(return_counts=True)
    return runs >> 32, runs % 2**32 + IGNORE, lengths


def packed(labels: Tensor) -> Tensor:
    """Return labels (H, W) as rows (K, 2): their size, and then the label and the length of each run."""
    runs = torch.stack(labels.flatten().long().unique_consecutive(return_counts=True), dim=1)
    return torch.cat([runs.new_tensor([labels.shape]), runs]).int()


def unpacked(rows: Tensor) -> Tensor:
    """Return the labels (H, W) that :func:`packed` has made rows of. Rows of zeros may follow them."""
    return rows[1:, 0].repeat_interleave(rows[1:, 1]).view(rows[0].tolist())
