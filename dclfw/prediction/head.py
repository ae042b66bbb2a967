"""A light segmentation head: a linear classifier for each of a few scales, whose logits are added."""

import math
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from dclfw.base.errors import UserError
from dclfw.core.geometry import IGNORE
from dclfw.encoders.base import Encoder
from dclfw.features.tiles import Tiling, tiled_map
from dclfw.metrics.probe import PENALTY, class_counts, class_shares, fit_patches

_PROBE_AREA, _STRIDE = 192 * 256, 16
_TILE_SIDES = (16, 32)  # in patches
_FEW_IMAGES_PENALTY = 0.06  # divided by their number
_MOST_PATCHES = 65_536
_STRIP_VALUES = 2**24


class LabelledFeatures(NamedTuple):
    """One labelled image."""

    maps: Sequence[Tensor]
    """Its features (D, h, w) at each scale."""
    labels: Tensor
    """(H, W), at no more than four pixels along a patch of the finest map."""


class MaskHead(NamedTuple):
    """For each tiling, the weights (classes, D) and the biases (classes,) of a classifier on raw features."""

    tilings: Sequence[Tiling]
    weights: Tensor
    biases: Tensor
    classes: Tensor

    def predict(self, encoder: Encoder, image: Tensor, scale: float = 1) -> Tensor:
        """Return the classes (H, W) of an image (C, H, W), which is enlarged by ``scale`` for the encoder."""
        logits = [
            tiled_map(encoder, image, tiling._replace(cell=tiling.cell / scale), partial(self._logits, own))
            for own, tiling in enumerate(self.tilings)
        ]
        return self._classes(logits, image.shape[1], image.shape[2])

    def counts(self, example: LabelledFeatures) -> Tensor:
        """Return the ``class_counts`` of a labelled image."""
        logits = [self._logits(own, maps[None])[0] for own, maps in enumerate(example.maps)]
        return class_counts(self._classes(logits, *example.labels.shape), example.labels)

    def _logits(self, own: int, maps: Tensor) -> Tensor:
        return F.conv2d(maps, self.weights[own, :, :, None, None].to(maps), self.biases[own].to(maps))

    def _classes(self, logits: Sequence[Tensor], height: int, width: int) -> Tensor:
        """Enlarge, add and compare the logits in strips, as a large image's would not fit in memory."""
        found = torch.empty(height, width, dtype=torch.int32)
        for rows in torch.arange(height).split(max(1, _STRIP_VALUES // (width * len(self.classes)))):
            total = sum(_enlarged(own, rows, height, width) for own in logits)
            found[rows] = self.classes[total.max(dim=0).indices].int()  # type: ignore[union-attr]
        return found


def tilings_for(sizes: Sequence[tuple[int, int]]) -> list[Tiling]:
    """Return the scales for labelled images of these (height, width).

    The first is the linear probe's. The second is twice as fine, and so is a third if the images have the pixels.
    """
    height, width = (statistics.median(side) for side in zip(*sizes, strict=True))
    coarsest = _STRIDE * math.sqrt(height * width / _PROBE_AREA)
    cells = [coarsest / zoom for zoom in (1, 2, 4) if zoom < 4 or coarsest / zoom >= _STRIDE]
    sides = [
        [min(max(round(side / cell), _TILE_SIDES[0]), _TILE_SIDES[1]) for side in (height, width)] for cell in cells
    ]
    return [Tiling(cell, (rows, cols), _STRIDE) for cell, (rows, cols) in zip(cells, sides, strict=True)]


def example_of(encoder: Encoder, tilings: Sequence[Tiling], image: Tensor, labels: Tensor) -> LabelledFeatures:
    """Encode an image (C, H, W) that has the labels (H, W)."""
    maps = [tiled_map(encoder, image, tiling) for tiling in tilings]
    size = [min(side, 4 * cells) for side, cells in zip(labels.shape, maps[-1].shape[1:], strict=True)]
    return LabelledFeatures(maps, F.interpolate(labels[None, None].float(), size, mode="nearest-exact")[0, 0].long())


def fit_head(examples: Sequence[LabelledFeatures], tilings: Sequence[Tiling]) -> MaskHead:
    """Fit on labelled images. A class counts by the square root of its area, as mIoU counts all classes alike."""
    classes = _classes_of(examples)
    if len(classes) < 2:
        raise UserError(
            f"The masks hold only the classes {classes.tolist()}, and it takes two. If --data.ignore_index (255 by "
            "default) is a class of yours, set it to null."
        )
    weights, biases, generator = [], [], torch.Generator().manual_seed(0)
    for own in range(len(tilings)):
        features, shares = [], []
        for maps, labels in examples:
            found = class_shares(labels, classes, maps[own].shape[1:])
            kept = found.any(dim=1).nonzero()[:, 0]
            kept = kept[torch.randperm(len(kept), generator=generator)[: _MOST_PATCHES // len(examples)]]
            features.append(maps[own].flatten(1)[:, kept])
            shares.append(found[kept])
        areas = torch.cat(shares).sum(dim=0).clamp(min=1)
        penalty = max(PENALTY, _FEW_IMAGES_PENALTY / len(examples))
        fitted = fit_patches(features, torch.cat(shares) / areas.sqrt(), classes, penalty)
        weights.append(fitted.weight.T)
        biases.append(fitted.bias)
    return MaskHead(tilings, torch.stack(weights).float(), torch.stack(biases).float(), classes)


def folds_for(images: int) -> int:
    """Return the number of folds: one for each image up to 12, and then fewer, as each takes longer, down to 4."""
    return min(images, max(4, 12 * 12 // images))


def cross_validate(examples: Sequence[LabelledFeatures], tilings: Sequence[Tiling]) -> Tensor:
    """Return the pooled ``class_counts`` of each image under a head that was fitted without it."""

    def counts() -> Iterator[Tensor]:
        folds = folds_for(len(examples))
        for fold in tqdm(range(folds), "Cross-validating", unit="fold"):
            others = [example for place, example in enumerate(examples) if place % folds != fold]
            head = fit_head(others, tilings) if len(classes := _classes_of(others)) > 1 else None
            for example in examples[fold::folds] if len(classes) else ():
                only = torch.full_like(example.labels, int(classes[0]))
                yield head.counts(example) if head else class_counts(only, example.labels)

    return pad_sequence([torch.zeros(0, 3, dtype=torch.long), *counts()], batch_first=True).sum(dim=0)


def _classes_of(examples: Sequence[LabelledFeatures]) -> Tensor:
    found = torch.cat([torch.tensor([IGNORE]), *(example.labels.unique() for example in examples)]).unique()
    return found[found != IGNORE]


def _enlarged(logits: Tensor, rows: Tensor, height: int, width: int) -> Tensor:
    """Return these rows of the logits (C, h, w), as bilinear upsampling to (height, width) gives them."""
    places = ((rows + 0.5) * logits.shape[1] / height - 0.5).clamp(0, logits.shape[1] - 1)
    strip = logits[:, places.floor().long()].lerp(logits[:, places.ceil().long()], places.frac()[:, None])
    return F.interpolate(strip, width, mode="linear")
