"""A head without labels: clusters of a bounded sample of some images' patches."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import filled
from dclfw.data.loading.choosing import equal_parts
from dclfw.encoders.base import Encoder
from dclfw.features.clusters import MOST_PATCHES, channels_for, fit_clusters
from dclfw.features.tiles import MOST_VALUES, Tiling, tiled_map
from dclfw.prediction.head import MaskHead
from dclfw.prediction.tilings import Piece, Size

MOST_IMAGES = 256
"""The clusters are fitted on so many images at most, or on as many tiles of larger ones."""

_MOST_KEPT_VALUES = 2**26  # 256 MB of maps wait for the head, so that their images are encoded only once
_MOST_UNCUT_TILES = 2
_MOST_MISSING = 0.25  # of a patch. Its filled pixels would form a cluster, but scattered ones are harmless.
_SEED = 0


class _Part(NamedTuple):
    """What one image gives to the sample."""

    tiling: Tiling
    pieces: list[Piece]
    """The whole image, or some tiles of a large one."""
    patches: int
    """How many patches each of those has."""


class PatchSample:
    """An equal share of the patches of some images. Its size is known before any is encoded.

    Args:
        encoder: The frozen model.
        tiling: The tiling of scale 1.
        images: The size and the scale of each image, by its index.
        keeps_maps: Whether these images are to get masks too.
    """

    def __init__(
        self, encoder: Encoder, tiling: Tiling, images: Mapping[int, tuple[Size, float]], keeps_maps: bool
    ) -> None:
        self._encoder = encoder
        self._tiling = tiling
        self._depth = encoder.channels[encoder.level_near(tiling.stride)]
        lengths = [math.prod(tiling.enlarging(scale).grid(*size)) for size, scale in images.values()]
        allowances = equal_parts(lengths, MOST_IMAGES * math.prod(tiling.tile))
        self._parts = {
            index: self._part(index, size, tiling.enlarging(scale), allowance)
            for (index, (size, scale)), allowance in zip(images.items(), allowances, strict=True)
        }
        self._encoded = sum(part.patches * len(part.pieces) for part in self._parts.values())
        self._room = _MOST_KEPT_VALUES if keeps_maps else 0
        self._rows: list[Tensor] = []
        self.maps: dict[int, Tensor] = {}
        """The maps (D, h, w) of the whole images that there was room for, by their indices."""

    def check(self, count: int, largest_map: int) -> None:
        """Refuse more clusters than the sample has patches, or than fit in memory for it or for the largest image.

        The two limits leave at most 16,384, so a 16-bit mask always holds them.
        """
        patches = sum(self._quota(part) * len(part.pieces) for part in self._parts.values())
        if patches < count and patches * max(patches, largest_map) <= MOST_VALUES:
            raise UserError(f"The images' {patches} patches cannot form {count} clusters. Ask for at most {patches}.")
        check_memory(count, max(patches, largest_map))

    def add(self, index: int, image: Tensor) -> None:
        """Encode an image (C, H, W), and draw its share from the patches that have data."""
        part = self._parts[index]
        rng = np.random.default_rng((_SEED, index))
        for rows, cols in part.pieces:
            piece = image[:, rows, cols]
            features = tiled_map(self._encoder, filled(piece), part.tiling)
            usable = _with_data(piece, features.shape[1:]).flatten().nonzero()[:, 0]
            drawn = usable[rng.permutation(len(usable))[: self._quota(part)]]
            self._rows.append(features.flatten(1).T[drawn])
            if piece.shape == image.shape and features.numel() <= self._room:
                self.maps[index] = features
                self._room -= features.numel()

    def fit(self, count: int) -> MaskHead:
        """Return the head of ``count`` clusters, which are numbered from the largest to the smallest.

        The center with the highest cosine is the one with the highest product, so the head is a linear classifier.
        """
        if not sum(map(len, self._rows)):
            raise UserError("No patch of the images has enough pixels with data. Check the files and --data.nodata.")
        patches = torch.cat(self._rows)
        clusters = fit_clusters(patches, count, _SEED, channels_for(self._encoder, count))
        sizes = clusters.cosines(patches.T[:, None]).argmax(dim=0).flatten().bincount(minlength=count)
        centers = clusters.centers[sizes.argsort(descending=True, stable=True)]
        weights = F.pad(centers, (0, patches.shape[1] - centers.shape[1]))
        return MaskHead([self._tiling], weights[None], -(centers @ clusters.mean)[None], torch.arange(count))

    def _quota(self, part: _Part) -> int:
        """Return how many patches are drawn from each piece of an image."""
        return min(part.patches, max(1, part.patches * MOST_PATCHES // self._encoded))

    def _part(self, index: int, size: Size, tiling: Tiling, allowance: int) -> _Part:
        """Take an image whole, or else as many random tiles of it as have the ``allowance`` of patches."""
        patches = math.prod(tiling.grid(*size))
        most_whole = max(min(allowance, _MOST_KEPT_VALUES // self._depth), _MOST_UNCUT_TILES * math.prod(tiling.tile))
        if patches <= most_whole:
            return _Part(tiling, [(slice(None), slice(None))], patches)
        height, width = (min(side, round(tile * tiling.cell)) for side, tile in zip(size, tiling.tile, strict=True))
        corners = list(product(_starts(size[0], height), _starts(size[1], width)))
        patches = math.prod(tiling.grid(height, width))
        order = np.random.default_rng((_SEED, index)).permutation(len(corners))
        chosen = [corners[place] for place in order[: max(1, round(allowance / patches))]]
        return _Part(tiling, [(slice(top, top + height), slice(left, left + width)) for top, left in chosen], patches)


def check_memory(count: int, patches: int) -> None:
    """Refuse clusters whose scores for so many patches do not fit in memory."""
    if count * patches > MOST_VALUES:
        most = MOST_VALUES // patches
        remedy = f"Ask for at most {most}, or give" if most > 1 else "Give"
        raise UserError(f"{count} clusters of {patches} patches take more than 1 GB. {remedy} a smaller --scale.")


def most_patches(tiling: Tiling, images: Iterable[tuple[Size, float]]) -> int:
    """Return the patches of the largest of some images, given the size and the scale of each."""
    return max((math.prod(tiling.enlarging(scale).grid(*size)) for size, scale in images), default=0)


def _starts(length: int, side: int) -> list[int]:
    """Return where tiles of this side begin that cover a length. The last may overlap the one before it."""
    return [*range(0, length - side, side), length - side]


def _with_data(image: Tensor, grid: torch.Size) -> Tensor:
    """Tell for each patch (h, w) of an image (C, H, W) whether most of its pixels have data."""
    if not image.is_floating_point():
        return torch.ones(grid, dtype=torch.bool)
    return F.adaptive_avg_pool2d(image[:1].isnan().float(), (grid[0], grid[1]))[0] <= _MOST_MISSING
