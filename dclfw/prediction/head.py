"""A light segmentation head: a linear classifier for each of a few scales, whose logits are added."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling, tiled_map

_STRIP_VALUES = 2**24


class MaskHead(NamedTuple):
    """For each tiling, the weights (classes, D) and the biases (classes,) of a classifier on raw features."""

    tilings: Sequence[Tiling]
    weights: Tensor
    biases: Tensor
    classes: Tensor

    def predict(self, encoder: Encoder, image: Tensor, scale: float = 1) -> Tensor:
        """Return the classes (H, W) of an image (C, H, W), which is enlarged by ``scale`` for the encoder."""
        logits = []
        for level, tiling in enumerate(self.tilings):
            logits.append(tiled_map(encoder, image, tiling.enlarging(scale), partial(self._logits, level)))
        return self._classes(logits, image.shape[1], image.shape[2])

    def classify(self, maps: Sequence[Tensor], height: int, width: int) -> Tensor:
        """Return the classes (height, width) of an image, from its features (D, h, w) at each scale."""
        logits = [self._logits(level, features[None])[0] for level, features in enumerate(maps)]
        return self._classes(logits, height, width)

    def _logits(self, level: int, maps: Tensor) -> Tensor:
        """Apply the classifier of one tiling to maps (N, D, h, w)."""
        return F.conv2d(maps, self.weights[level, :, :, None, None].to(maps), self.biases[level].to(maps))

    def _classes(self, logits: Sequence[Tensor], height: int, width: int) -> Tensor:
        """Enlarge, add and compare the logits in strips, as those of a large image would not fit in memory."""
        predicted = torch.empty(height, width, dtype=torch.int32)
        rows_per_strip = max(1, _STRIP_VALUES // (width * len(self.classes)))
        for rows in torch.arange(height).split(rows_per_strip):
            total = reduce(torch.add, (_enlarged(level, rows, height, width) for level in logits))
            predicted[rows] = self.classes[total.max(dim=0).indices].int()
        return predicted


def _enlarged(logits: Tensor, rows: Tensor, height: int, width: int) -> Tensor:
    """Return these rows of the logits (C, h, w), as bilinear upsampling to (height, width) gives them."""
    places = ((rows + 0.5) * logits.shape[1] / height - 0.5).clamp(0, logits.shape[1] - 1)
    above = logits[:, places.floor().long()]
    below = logits[:, places.ceil().long()]
    return F.interpolate(above.lerp(below, places.frac()[:, None]), width, mode="linear")
