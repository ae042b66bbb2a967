"""Segments of an image by its colors, through scikit-image's SLIC (Achanta et al., 2012)."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError, check_range, optional
from dclfw.data.side.maps import SideMap
from dclfw.data.source import ImageSource, as_float, identity_of
from dclfw.storage.cache import CACHE_VERSION, Arrays, Cache

SEGMENTS = "segments"
SUPERPIXELS = "superpixels"
_UNUSED_VISIT = 2**31  # which no training reaches
_SIDE = 192  # the longer side that images are shrunk to
_COMPACTNESS = 10  # in the units of CIELAB, whose lightness goes up to 100


@dataclass(frozen=True)
class Superpixels:
    """A side map of about ``count`` segments. It is computed when an image is first loaded, and kept in the cache."""

    count: int

    def __call__(self, source: ImageSource, index: int) -> Tensor:
        def compute() -> Arrays:
            return {SEGMENTS: self._segment(as_float(source.image(index)))}

        identity = identity_of(source, index)
        name = f"{CACHE_VERSION}-{self.count}/{identity[:2]}/{identity}.npz"
        cache = Cache(SUPERPIXELS, compressed=True)
        if cache.has(name) or identity_of(source.at_visit(0, _UNUSED_VISIT), index) == identity:
            entry = cache.fetch(name, compute)
        else:  # a Dataset with a random transform, whose every visit would leave a file that nobody reads
            entry = compute()
        return torch.from_numpy(entry[SEGMENTS]).long()

    def _segment(self, image: Tensor) -> np.ndarray:
        """Return the segment of each pixel (h, w) of a shrunken copy of an image (C, H, W) from 0 to 1."""
        slic = optional("skimage.segmentation", "segments", "Finding superpixels").slic
        shrink = _SIDE / max(image.shape[1:])
        if shrink < 1:
            size = [max(1, round(side * shrink)) for side in image.shape[1:]]
            image = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
        is_rgb = len(image) == 3
        compactness = _COMPACTNESS if is_rgb else _COMPACTNESS / 100
        segments = slic(image.numpy(), self.count, compactness, sigma=1, convert2lab=is_rgb, channel_axis=0)
        return segments.astype(np.int16)


def check_integers(name: str, segments: Tensor) -> Tensor:
    """Return the values of the map ``name``, after checking that they can be the numbers of segments."""
    if segments.is_floating_point():
        raise UserError(f"The map '{name}' holds floats or is a JPEG. Save segments as integers, in PNG or .npy.")
    return segments


class SegmentChoice:
    """Which map a part takes its segments from: the one that it names, or "segments", or else superpixels.

    Args:
        name: The map that the user has named, if any.
        superpixels: About how many superpixels an image is cut into, if they are used.
    """

    def __init__(self, name: str | None, superpixels: int) -> None:
        check_range("The number of superpixels", superpixels, 1, 4096)
        self._name = name
        self._count = superpixels
        self.computed = f"{superpixels} {SUPERPIXELS}"
        """The name of the map of superpixels."""

    def among(self, given: Collection[str]) -> str:
        """Return the map's name, given the names of the maps that the data has."""
        if self._name == SUPERPIXELS and SUPERPIXELS not in given:
            return self.computed
        if self._name is not None:
            return self._name
        users_maps = [name for name in given if not name.endswith(f" {SUPERPIXELS}")]
        if not users_maps:
            return self.computed
        if SEGMENTS not in users_maps:
            raise UserError(
                f"The data has no map called {SEGMENTS}, but it has {', '.join(users_maps)}. Say which holds the "
                f"segments, as in --model.strategy.map {users_maps[0]}, or choose the map '{SUPERPIXELS}'."
            )
        return SEGMENTS

    def wanted(self, given: Collection[str]) -> dict[str, SideMap]:
        """Return the map that the data has yet to compute, if any."""
        if self.among(given) != self.computed:
            return {}
        optional("skimage", "segments", "Finding superpixels")  # so that its absence shows before the first batch
        return {self.computed: Superpixels(self._count)}
