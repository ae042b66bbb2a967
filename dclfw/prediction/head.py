"""A light segmentation head: a linear classifier for each of a few scales, whose logits are added."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.data.source import as_float
from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.prediction.edges import FINER, along_edges, guide_of
from dclfw.prediction.pixels import Prediction, decided, places_of, rows_at


class AnyHead(Protocol):
    """What ``predict`` asks of a head."""

    @property
    def classes(self) -> Tensor:
        """The mask values that it can predict, in order."""

    @property
    def tilings(self) -> Sequence[Tiling]:
        """The scales at which it sees an image, from coarse to fine."""

    def predict(self, encoder: Encoder, image: Tensor, scale: float = 1) -> Prediction:
        """Return the classes of an image (C, H, W), which is enlarged by ``scale`` for the encoder."""


class MaskHead(NamedTuple):
    """For each tiling, the weights (classes, D) and the biases (classes,) of a classifier on raw features."""

    tilings: Sequence[Tiling]
    weights: Tensor
    biases: Tensor
    classes: Tensor
    follows_edges: bool = False
    """Whether the patches are enlarged along the image's edges, and not bilinearly."""

    def predict(self, encoder: Encoder, image: Tensor, scale: float = 1) -> Prediction:
        """Return the classes of an image (C, H, W), which is enlarged by ``scale`` for the encoder."""
        logits = []
        for level, tiling in enumerate(self.tilings):
            logits.append(tiled_map(encoder, image, tiling.enlarging(scale), partial(self._logits, level)))
        guide = guide_of(image[None], *logits[-1].shape[1:])[0] if self.follows_edges else None
        return self._enlarged(logits, image.shape[1], image.shape[2], guide)

    def classify(self, maps: Sequence[Tensor], height: int, width: int, guide: Tensor | None = None) -> Prediction:
        """Return the classes at (height, width), from an image's features (D, h, w) at each scale.

        With the ``guide_of`` the last map's patches, they follow the image's edges.
        """
        logits = [self._logits(level, features[None])[0] for level, features in enumerate(maps)]
        return self._enlarged(logits, height, width, guide)

    def _logits(self, level: int, maps: Tensor) -> Tensor:
        """Apply the classifier of one tiling to maps (N, D, h, w)."""
        return F.conv2d(maps, self.weights[level, :, :, None, None].to(maps), self.biases[level].to(maps))

    def _enlarged(self, logits: Sequence[Tensor], height: int, width: int, guide: Tensor | None) -> Prediction:
        if guide is None:
            return decided(partial(_bilinear, logits, height, width), self.classes, height, width)
        return decided(partial(_guided, logits, guide, height, width), self.classes, height, width)


def _bilinear(logits: Sequence[Tensor], height: int, width: int, rows: Tensor) -> Tensor:
    """Return the probabilities in some rows of (height, width), from the sum of the upsampled logits (K, h, w)."""
    levels = (rows_at(level, places_of(rows, height, level.shape[1]), width) for level in logits)
    return reduce(torch.add, levels).softmax(dim=0)


def _guided(logits: Sequence[Tensor], guide: Tensor, height: int, width: int, rows: Tensor) -> Tensor:
    """Return the same along edges. Only the patches under these rows, and those next to them, are worked on."""
    _, patch_rows, patch_cols = logits[-1].shape
    places = places_of(rows, height, FINER * patch_rows)
    first = max(0, int(places[0]) // FINER - 1)
    end = min(patch_rows, int(places[-1].ceil()) // FINER + 2)
    patches = _bilinear(logits, patch_rows, patch_cols, torch.arange(first, end))
    cells = along_edges(patches[None], as_float(guide[None, :, FINER * first : FINER * end]))[0]
    return rows_at(cells, places - FINER * first, width)
