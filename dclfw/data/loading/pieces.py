"""Batches for a probe: whole images, or the pieces of those that are cut, with every labelled pixel of their masks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dclfw.base.errors import UnreadableImageError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE, is_sparse
from dclfw.core.labels import resized_labels
from dclfw.core.pixel_values import filled
from dclfw.core.types import Batch, View
from dclfw.data.loading.batches import FOR_VIEWS, finish, stacked_views
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.order import BatchRequest
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Crop, Window

MASKS = "masks"
"""The extra of a probe's batch that holds each image's mask at its own size, ``packed`` as (N, K, 2)."""

_NEXT_PIECE = 2**40  # An image's first piece has the image's index as its id, and each further one this much more.


def image_of(piece_id: int) -> int:
    """Return the index of the image that a piece is cut from."""
    return piece_id % _NEXT_PIECE


class _Piece(NamedTuple):
    id: int
    view: View
    labels: Tensor
    resized: Tensor | None


class LoadedPieces(NamedTuple):
    """The pieces of some images. They are in few tensors, as each tensor from a worker holds a file open."""

    batch: Batch | None
    """One view. None if no image could be read."""
    labels: Tensor
    """The labels of all pieces, flat."""
    shapes: list[tuple[int, ...]]
    skipped: tuple[str, ...]

    def batches(self, crop: Crop, size: int, device: torch.device | str) -> Iterator[tuple[Batch, list[Tensor]]]:
        """Yield batches of at most ``size`` pieces, ready for a model on ``device``, with their labels on the CPU."""
        if self.batch is None:
            return
        flat = self.labels.split([int(np.prod(shape)) for shape in self.shapes])
        labels = [part.view(tuple(shape)) for part, shape in zip(flat, self.shapes, strict=True)]
        for start in range(0, len(labels), size):
            part = slice(start, start + size)
            view = self.batch.views[0].of_images(part)
            color = None if view.color is None else view.color.to(device)
            view = view._replace(images=view.images.to(device), color=color)
            resized = None if self.batch.labels is None else self.batch.labels[part]
            yield finish(Batch((view,), self.batch.ids[part], resized), [crop]), labels[part]


@dataclass(frozen=True, eq=False)
class Pieces(Dataset[LoadedPieces]):
    """Loads one view of each piece of the requested images. Of an image that is cut, only labelled pieces are kept.

    Args:
        source: The images.
        cutting: Where they are cut.
        crop: How a piece becomes a view. It must not flip.
        seed: The seed of the crop's draws.
        labels_as: Gives what to keep of the labels (H, W) under a view. With None, no labels are read.
        label_size: The (height, width) of a copy of the labels in the batch itself, if it is to have one.
        quotas: The most pieces of each image, by its index. Sparse labels keep all of their pieces.
        whole_if_sparse: Whether a piece with sparse labels is seen whole, where the crop would take a part.
    """

    source: ImageSource
    cutting: Cutting
    crop: Crop
    seed: int = 0
    labels_as: Callable[[Tensor], Tensor] | None = Tensor.int
    label_size: tuple[int, int] | None = None
    quotas: Mapping[int, int] | None = None
    whole_if_sparse: bool = False

    def __getitem__(self, request: BatchRequest) -> LoadedPieces:
        pieces: list[_Piece] = []
        skipped = []
        for index in request.indices:
            try:
                pieces += self._pieces(index)
            except UnreadableImageError as error:
                skipped.append(str(error))
        if not pieces:
            return LoadedPieces(None, torch.empty(0), [], tuple(skipped))
        ids, views, labels, resized = zip(*pieces, strict=True)
        batch = Batch((stacked_views(views, 0),), torch.tensor(ids), torch.stack(resized) if self.label_size else None)
        flat = torch.cat([part.flatten() for part in labels])
        return LoadedPieces(batch, flat, [tuple(part.shape) for part in labels], tuple(skipped))

    def _pieces(self, index: int) -> list[_Piece]:
        image, labels = self._read(index)
        size = image.shape[2], image.shape[1]
        pieces = []
        for number, piece in enumerate(self._windows(index, size, labels)):
            piece_id = index + number * _NEXT_PIECE
            rng = np.random.default_rng((self.seed, 0, piece_id, FOR_VIEWS))
            window = self.crop.draw(rng, piece.width, piece.height)
            window = window._replace(left=piece.left + window.left, top=piece.top + window.top)
            if self.whole_if_sparse and labels is not None and is_sparse(_under(labels, piece)):
                window = piece
            color = None if self.crop.color is None else torch.tensor(self.crop.color.draw(rng), dtype=torch.float32)
            view = View(self.crop.cut(image, window), torch.tensor(window.box(*size)), color)
            pieces.append(_Piece(piece_id, view, *self._labels_under(labels, window)))
        return pieces

    def _labels_under(self, labels: Tensor | None, window: Window) -> tuple[Tensor, Tensor | None]:
        """Return what is kept of the labels under a view, and their copy at ``label_size``."""
        if labels is None or self.labels_as is None:
            return torch.empty(0), None
        labels = _under(labels, window)
        resized = None if self.label_size is None else resized_labels(labels, self.label_size).int()
        return self.labels_as(labels), resized

    def _read(self, index: int) -> tuple[Tensor, Tensor | None]:
        """Return an image, and its labels if they are wanted. Pixels without data are ignored."""
        source = self.source.at_visit(self.seed, 0)
        decoded = source.picture(index).decode(1)
        image = filled(decoded)
        if self.labels_as is None:
            return image, None
        labels = source.labels(index)
        if image is not decoded:
            labels = labels.masked_fill(decoded.isnan().any(dim=0), IGNORE)
        return image, labels

    def _windows(self, index: int, size: tuple[int, int], labels: Tensor | None) -> list[Window]:
        """Return the pieces to keep of an image of this (width, height). There is at least one."""
        windows = self.cutting.windows(*size)
        if len(windows) == 1:
            return windows
        if labels is not None:
            windows = [window for window in windows if _under(labels, window).max() != IGNORE] or windows[:1]
        if self.quotas is None or (labels is not None and is_sparse(labels)):
            return windows
        return [windows[place] for place in evenly_spaced(len(windows), self.quotas[index])]


def _under(labels: Tensor, window: Window) -> Tensor:
    return labels[window.top : window.top + window.height, window.left : window.left + window.width]
