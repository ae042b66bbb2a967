"""What each cluster holds, as the masks in a folder show it: also those that an earlier call has written."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import filled, for_model
from dclfw.data.files import decode, parts
from dclfw.data.files.dividing import windows_of
from dclfw.data.layouts.new_images import NewImages
from dclfw.data.source import as_float
from dclfw.engine.inference.mask_files import mask_path
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.pictures.canvas import save
from dclfw.pictures.classes import PALETTE
from dclfw.pictures.clusters import EXAMPLES, cluster_sheet, example

_SHOWN_SIDE = 128  # of a crop, in pixels at the scale that the encoder saw, which is eight patches
_WINDOW = 1024  # the side of the pieces in which a large mask is read
_SAMPLES = 8  # along a crop's side, to tell how much of the crop a cluster covers
_FULL_ENOUGH = 0.75  # crops that a cluster covers more of are all as good, so that not only flat ones are shown


class _Crop(NamedTuple):
    """A square of an image. The best example of a cluster sorts first."""

    rank: int
    """How many better crops its image has. A second one is shown only if no other image has the cluster."""
    lack: float
    luck: float
    image: int
    """The number of its mask, or of that one's window."""
    top: int
    left: int
    side: int


def describe_clusters(
    count: int, images: NewImages, scales: Mapping[str, float], out: ResultsFolder, picture: Path
) -> tuple[list[float], Path]:
    """Draw the ``picture`` of the clusters. Return each one's share of the pixels with data, and the picture's path."""
    pixels = np.zeros(count, np.int64)
    best: list[list[_Crop]] = [[] for _ in range(min(count, len(PALETTE)))]
    pieces = [(index, piece) for index, stem in enumerate(images.stems) for piece in _pieces_of(mask_path(out, stem))]
    for number, (index, piece) in enumerate(tqdm(pieces, "Describing the clusters", unit="mask", leave=False)):
        mask = _read_mask(piece)
        if mask is None:
            continue
        for row in mask:  # which keeps a large mask from being widened to 64 bits whole
            pixels += np.bincount(row, minlength=count)[:count]
        side = max(1, min(round(_SHOWN_SIDE / scales.get(images.stems[index], 1)), *mask.shape))
        for cluster, crops in _crops_in(mask, number, side, len(best)).items():
            best[cluster] = sorted([*best[cluster], *crops])[:EXAMPLES]
    shares = (pixels / max(1, pixels.sum())).tolist()
    return shares, save(cluster_sheet(shares, _cut(best, images, pieces)), picture)


def _read_mask(path: Path) -> np.ndarray | None:
    """Return a mask's numbers (H, W), or None if there is none, or if the user has put a picture in its place."""
    with suppress(UserError):
        numbers = decode.read_own_numbers(path).numbers
        if len(numbers) == 1 and numbers.dtype.kind == "u":
            return numbers[0]
    return None


def _pieces_of(mask: Path) -> list[Path]:
    """Return a mask's path, or those of a large one's windows."""
    with suppress(UserError):
        return windows_of(mask, _WINDOW)
    return []


def _crops_in(mask: np.ndarray, image: int, side: int, count: int) -> dict[int, list[_Crop]]:
    """Return the best squares of one mask for each of the first ``count`` clusters. They do not overlap."""
    down, across = (length // side for length in mask.shape)
    rows, cols = ((np.arange(squares * _SAMPLES) + 0.5) * side / _SAMPLES for squares in (down, across))
    samples = mask[np.ix_(rows.astype(int), cols.astype(int))].reshape(down, _SAMPLES, across, _SAMPLES)
    luck = np.random.default_rng(image).random(down * across)
    crops = {}
    for cluster in np.unique(samples[samples < count]).tolist():
        covered = (samples == cluster).mean(axis=(1, 3)).flatten()
        lack = (_FULL_ENOUGH - covered).clip(min=0)
        squares = np.lexsort((luck, lack))[: min(EXAMPLES, np.count_nonzero(covered))].tolist()
        crops[cluster] = [
            _Crop(rank, lack[square], luck[square], image, square // across * side, square % across * side, side)
            for rank, square in enumerate(squares)
        ]
    return crops


def _cut(best: list[list[_Crop]], images: NewImages, pieces: Sequence[tuple[int, Path]]) -> list[list[np.ndarray]]:
    """Return each cluster's crops as pictures. Every image is read once."""
    wanted = defaultdict(list)
    for cluster, crops in enumerate(best):
        for crop in crops:
            wanted[crop.image].append((cluster, crop))
    pictures: dict[tuple[int, _Crop], np.ndarray] = {}
    for number, of_image in wanted.items():
        index, piece = pieces[number]
        with suppress(UserError):  # a mask of the user's stays, even if its image can no longer be read
            image = filled(images.window(index, parts.split(piece)[1].cell))
            mask = _read_mask(piece)
            if mask is not None and mask.shape == image.shape[1:]:
                pictures |= {(cluster, crop): _picture(image, mask, cluster, crop) for cluster, crop in of_image}
    return [
        [pictures[cluster, crop] for crop in crops if (cluster, crop) in pictures] for cluster, crops in enumerate(best)
    ]


def _picture(image: Tensor, mask: np.ndarray, cluster: int, crop: _Crop) -> np.ndarray:
    rows, cols = slice(crop.top, crop.top + crop.side), slice(crop.left, crop.left + crop.side)
    return example(as_float(for_model(image[:, rows, cols], 3)), torch.from_numpy(mask[rows, cols] == cluster))
