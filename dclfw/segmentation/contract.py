"""What a module that trains on masks needs from its datamodule, besides ``DenseData``."""

from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from dclfw.core.geometry import IGNORE
from dclfw.data.contract import DenseData
from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource
from dclfw.segmentation.lessons import Lessons
from dclfw.segmentation.pieces import ScaledPieces

LABELS = "labels"
"""The name of the side map that holds a view's classes."""


def labels_of(source: ImageSource, index: int) -> Tensor:
    """Return that side map of an image. Without labels, it is ignored all over."""
    return source.labels(index) if source.labelled else torch.full((1, 1), IGNORE)


@runtime_checkable
class MaskData(DenseData, Protocol):
    """The contract that ``SegmentData`` fulfils."""

    probe_images: int

    @property
    def lessons(self) -> Lessons:
        """What the training masks hold."""

    @property
    def training_pieces(self) -> ScaledPieces:
        """The source of the split "train". It begins with the lessons' pieces."""

    @property
    def scored(self) -> FileSource | None:
        """The held-out images that have masks, if there are any."""

    def mask_record(self) -> dict[str, Any]:
        """Return the ``reading`` of the images, and the ``record`` of their labels that ``predict`` needs."""
