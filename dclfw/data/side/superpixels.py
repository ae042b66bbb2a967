"""Segments of an image by its colors, through scikit-image's SLIC (Achanta et al., 2012)."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError, check_range, optional
from dclfw.base.files import replacing
from dclfw.data.side.maps import SideMap
from dclfw.data.source import ImageSource, as_float, identity_of
from dclfw.storage.cache import CACHE_VERSION, cache_dir

SEGMENTS, SUPERPIXELS = "segments", "superpixels"
_SIDE = 192  # the longer side that images are shrunk to
_COMPACTNESS = 10  # in the units of CIELAB, whose lightness goes up to 100


@dataclass(frozen=True)
class Superpixels:
    """A side map of about ``count`` segments. It is computed when an image is first loaded, and kept on disk."""

    count: int

    def __call__(self, source: ImageSource, index: int) -> Tensor:
        name = identity_of(source, index)
        path = cache_dir() / SUPERPIXELS / f"{CACHE_VERSION}-{self.count}" / name[:2] / f"{name}.npz"
        with suppress(Exception), np.load(path) as kept:  # a file that is absent or damaged is made anew
            return torch.from_numpy(kept[SEGMENTS]).long()
        found = self._of(as_float(source.image(index)))
        if identity_of(source.at_visit(0, 2**31), index) == name:  # or else a Dataset draws another image each time
            with suppress(OSError), replacing(path, shared=True) as file:
                np.savez_compressed(file, segments=found)
        return torch.from_numpy(found).long()

    def _of(self, image: Tensor) -> np.ndarray:
        if (shrink := _SIDE / max(image.shape[1:])) < 1:
            size = [max(1, round(side * shrink)) for side in image.shape[1:]]
            image = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
        slic, is_rgb = optional("skimage.segmentation", "segments", "Finding superpixels").slic, len(image) == 3
        compactness = _COMPACTNESS if is_rgb else _COMPACTNESS / 100
        return slic(image.numpy(), self.count, compactness, sigma=1, convert2lab=is_rgb, channel_axis=0).astype(
            np.int16
        )


def check_whole(name: str, segments: Tensor) -> Tensor:
    """Return a map's values if they can be the numbers of segments."""
    if segments.is_floating_point():
        raise UserError(f"The map '{name}' holds floats or is a JPEG. Save segments as integers, in PNG or .npy.")
    return segments


class SegmentChoice:
    """Which map a part takes its segments from: the one that it names, or "segments", or else superpixels."""

    def __init__(self, name: str | None, superpixels: int) -> None:
        check_range("The number of superpixels", superpixels, 1, 4096)
        self._name, self._count, self.computed = name, superpixels, f"{superpixels} {SUPERPIXELS}"

    def among(self, given: Collection[str]) -> str:
        """Return the map's name, given those that the data has."""
        if self._name not in (None, SUPERPIXELS) or self._name in given:
            return self._name  # type: ignore[return-value]
        others = [name for name in given if not name.endswith(f" {SUPERPIXELS}")]
        if self._name is None and others and SEGMENTS not in others:
            raise UserError(
                f"The data has no map called {SEGMENTS}, but it has {', '.join(others)}. Say which holds the segments, "
                f"as in --model.strategy.map {others[0]}, or choose the map '{SUPERPIXELS}'."
            )
        return SEGMENTS if self._name is None and others else self.computed

    def wanted(self, given: Collection[str]) -> dict[str, SideMap]:
        """Return the map that the data has yet to get, if any."""
        if self.among(given) != self.computed:
            return {}
        optional("skimage", "segments", "Finding superpixels")
        return {self.computed: Superpixels(self._count)}
