"""A light segmentation head: a linear classifier for each of a few scales, whose logits are added."""

import math
import statistics
from collections.abc import Sequence
from functools import partial, reduce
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
from dclfw.metrics.probe import PENALTY, LinearClassifier, class_counts, class_shares, fit_patches

_PROBE_AREA = 192 * 256
_STRIDE = 16
_SHORTEST_TILE_SIDE = 16  # in patches
_LONGEST_TILE_SIDE = 32
_LABELS_PER_PATCH_SIDE = 4
_FEW_IMAGES_PENALTY = 0.06  # divided by the number of images
_MOST_PATCHES = 65_536
_STRIP_VALUES = 2**24
_MOST_FOLDS = 12
_FEWEST_FOLDS = 4


class LabelledFeatures(NamedTuple):
    """One labelled image."""

    maps: Sequence[Tensor]
    """The features (D, h, w) at each scale."""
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
        logits = []
        for level, tiling in enumerate(self.tilings):
            scaled = tiling._replace(cell=tiling.cell / scale)
            logits.append(tiled_map(encoder, image, scaled, partial(self._logits, level)))
        return self._classes(logits, image.shape[1], image.shape[2])

    def counts(self, example: LabelledFeatures) -> Tensor:
        """Return the ``class_counts`` of a labelled image."""
        logits = [self._logits(level, maps[None])[0] for level, maps in enumerate(example.maps)]
        return class_counts(self._classes(logits, *example.labels.shape), example.labels)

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


def tilings_for(sizes: Sequence[tuple[int, int]]) -> list[Tiling]:
    """Return the scales for labelled images of these (height, width).

    The first is the linear probe's. The second is twice as fine, and so is a third if the images have the pixels.
    """
    height = statistics.median(size[0] for size in sizes)
    width = statistics.median(size[1] for size in sizes)
    coarsest = _STRIDE * math.sqrt(height * width / _PROBE_AREA)
    cells = [coarsest, coarsest / 2]
    if coarsest / 4 >= _STRIDE:
        cells.append(coarsest / 4)
    return [Tiling(cell, (_tile_side(height / cell), _tile_side(width / cell)), _STRIDE) for cell in cells]


def _tile_side(patches: float) -> int:
    return min(max(round(patches), _SHORTEST_TILE_SIDE), _LONGEST_TILE_SIDE)


def example_of(encoder: Encoder, tilings: Sequence[Tiling], image: Tensor, labels: Tensor) -> LabelledFeatures:
    """Encode an image (C, H, W) that has the labels (H, W)."""
    maps = [tiled_map(encoder, image, tiling) for tiling in tilings]
    finest_grid = maps[-1].shape[1:]
    size = [min(side, _LABELS_PER_PATCH_SIDE * cells) for side, cells in zip(labels.shape, finest_grid, strict=True)]
    return LabelledFeatures(maps, F.interpolate(labels[None, None].float(), size, mode="nearest-exact")[0, 0].long())


def fit_head(examples: Sequence[LabelledFeatures], tilings: Sequence[Tiling]) -> MaskHead:
    """Fit a classifier for each tiling on labelled images."""
    classes = _classes_of(examples)
    if len(classes) < 2:
        raise UserError(
            f"The masks hold only the classes {classes.tolist()}, and it takes two. If --data.ignore_index (255 by "
            "default) is a class of yours, set it to null."
        )
    generator = torch.Generator().manual_seed(0)
    classifiers = [_fit_level(examples, level, classes, generator) for level in range(len(tilings))]
    weights = torch.stack([classifier.weight.T for classifier in classifiers])
    biases = torch.stack([classifier.bias for classifier in classifiers])
    return MaskHead(tilings, weights.float(), biases.float(), classes)


def _fit_level(
    examples: Sequence[LabelledFeatures], level: int, classes: Tensor, generator: torch.Generator
) -> LinearClassifier:
    """Fit the probe on the maps of one tiling, with an equal, random part of each image's labelled patches."""
    kept_features = []
    kept_shares = []
    for maps, labels in examples:
        shares = class_shares(labels, classes, maps[level].shape[1:])
        labelled = shares.any(dim=1).nonzero()[:, 0]
        kept = labelled[torch.randperm(len(labelled), generator=generator)[: _MOST_PATCHES // len(examples)]]
        kept_features.append(maps[level].flatten(1)[:, kept])
        kept_shares.append(shares[kept])
    shares = torch.cat(kept_shares)
    # A class counts only by the square root of its area, because mIoU counts all classes alike.
    areas = shares.sum(dim=0).clamp(min=1)
    penalty = max(PENALTY, _FEW_IMAGES_PENALTY / len(examples))
    return fit_patches(kept_features, shares / areas.sqrt(), classes, penalty)


def folds_for(images: int) -> int:
    """Return the number of folds: one for each image up to 12, and then fewer, as each takes longer, down to 4."""
    return min(images, max(_FEWEST_FOLDS, _MOST_FOLDS**2 // images))


def cross_validate(examples: Sequence[LabelledFeatures], tilings: Sequence[Tiling]) -> Tensor:
    """Return the pooled ``class_counts`` of each image under a head that was fitted without that image."""
    folds = folds_for(len(examples))
    counts = [torch.zeros(0, 3, dtype=torch.long)]
    for fold in tqdm(range(folds), "Cross-validating", unit="fold"):
        others = [example for place, example in enumerate(examples) if place % folds != fold]
        counts += _held_out_counts(others, examples[fold::folds], tilings)
    return pad_sequence(counts, batch_first=True).sum(dim=0)


def _held_out_counts(
    fitted: Sequence[LabelledFeatures], held_out: Sequence[LabelledFeatures], tilings: Sequence[Tiling]
) -> list[Tensor]:
    """Return the ``class_counts`` of each held-out image. If only one class was seen, that is predicted everywhere."""
    classes = _classes_of(fitted)
    if len(classes) == 0:
        return []
    if len(classes) == 1:
        return [class_counts(torch.full_like(labels, int(classes[0])), labels) for _, labels in held_out]
    head = fit_head(fitted, tilings)
    return [head.counts(example) for example in held_out]


def _classes_of(examples: Sequence[LabelledFeatures]) -> Tensor:
    """Return the classes that occur in the labels, in order."""
    if not examples:
        return torch.zeros(0, dtype=torch.long)
    classes = torch.cat([example.labels.unique() for example in examples]).unique()
    return classes[classes != IGNORE]


def _enlarged(logits: Tensor, rows: Tensor, height: int, width: int) -> Tensor:
    """Return these rows of the logits (C, h, w), as bilinear upsampling to (height, width) gives them."""
    places = ((rows + 0.5) * logits.shape[1] / height - 0.5).clamp(0, logits.shape[1] - 1)
    above = logits[:, places.floor().long()]
    below = logits[:, places.ceil().long()]
    return F.interpolate(above.lerp(below, places.frac()[:, None]), width, mode="linear")
