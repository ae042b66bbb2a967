"""Selective search (Uijlings et al., 2013) through OpenCV, computed once per image and kept in the cache."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dclfw.base.distributed import available_cores
from dclfw.base.errors import UnreadableImageError, optional
from dclfw.data.source import ImageSource, identity_of
from dclfw.storage.cache import CACHE_VERSION, Cache, digest

_CHUNK = 16  # images per cache entry
_MOST_READ_FILES = 50_000  # of more, only each entry's first file is opened to see whether it has changed

# The settings of the segmentation that the search starts from.
_SCALE = 300
_SIGMA = 0.9

# SoCo's rules for a box that may hold an object.
_SHORTEST_SIDE = 32  # in pixels
_LARGEST_ASPECT = 3
_SIZE_RANGE = (0.3, 0.8)  # of the square root of its share of the image


class Proposals:
    """Each image's boxes (P, 4), in shares of the image.

    Args:
        rows: One row for each box, of its image's index and its four coordinates, in the images' order.
        images: The number of images.
    """

    def __init__(self, rows: np.ndarray, images: int) -> None:
        self._boxes = rows[:, 1:].astype(np.float32)
        self._starts = np.searchsorted(rows[:, 0], np.arange(images + 1))

    def __getitem__(self, index: int) -> np.ndarray:
        return self._boxes[self._starts[index] : self._starts[index + 1]]


def find_proposals(source: ImageSource, side: int | None, folder: str | None) -> Proposals:
    """Return the filtered proposals of every image. Those not yet in the cache are computed on the job's cores.

    Args:
        source: The images.
        side: The longer side that an image is shrunk to for the search, if any.
        folder: Where the proposals are kept, if not in the cache's own folder.
    """
    cache = Cache("proposals", folder)
    chunks = [range(first, min(first + _CHUNK, len(source))) for first in range(0, len(source), _CHUNK)]
    names = {chunk: _entry_name(source, chunk, side) for chunk in chunks}

    def fetch(chunk: range) -> np.ndarray:
        rows = cache.fetch(names[chunk], partial(_search_chunk, source, chunk, side)).astype(np.float64)
        rows[:, 0] += chunk.start
        return rows

    computed = {}
    missing = [chunk for chunk in chunks if not cache.has(names[chunk])]
    if missing:
        total = sum(map(len, missing))
        with _search_threads() as pool, tqdm(desc="Selective search", total=total, unit="image") as progress:
            for chunk, rows in zip(missing, pool.map(fetch, missing), strict=True):
                computed[chunk] = rows
                progress.update(len(chunk))
    all_rows = [computed[chunk] if chunk in computed else fetch(chunk) for chunk in chunks]
    return Proposals(np.concatenate(all_rows), len(source))


def search(image: Tensor, side: int | None = None) -> np.ndarray:
    """Return every region's box (P, 4), in shares of the image, which is first shrunk to a longer side of ``side``."""
    pixels = _for_opencv(image, side)
    height, width = pixels.shape[:2]
    searcher = _opencv("cv2.ximgproc").segmentation.createSelectiveSearchSegmentation()
    searcher.setBaseImage(pixels)
    searcher.switchToSingleStrategy(_SCALE, _SIGMA)
    rectangles = np.unique(np.reshape(searcher.process(), (-1, 4)), axis=0)  # sorted, as OpenCV's order is random
    corners, sizes = rectangles[:, :2], rectangles[:, 2:]
    return np.concatenate([corners, corners + sizes], axis=1) / (width, height, width, height)


def keep_objects(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """Filter boxes by side, shape and size, as SoCo does. While no box is left, the last rule is dropped."""
    across, down = ((boxes[:, 2:] - boxes[:, :2]) * (width, height)).T
    size = np.sqrt(across * down / (width * height))
    rules = [
        np.minimum(across, down) >= _SHORTEST_SIDE,
        (across <= _LARGEST_ASPECT * down) & (down <= _LARGEST_ASPECT * across),
        (size >= _SIZE_RANGE[0]) & (size <= _SIZE_RANGE[1]),
    ]
    while rules:
        kept = np.all(rules, axis=0)
        if kept.any():
            return boxes[kept]
        rules.pop()
    return np.array([[0.0, 0.0, 1.0, 1.0]])


def _search_chunk(source: ImageSource, chunk: range, side: int | None) -> np.ndarray:
    """Return a cache entry: one row for each box, of its image's place in the chunk and its four coordinates."""
    rows = []
    for place, index in enumerate(chunk):
        image = _image_or_blank(source, index)
        height, width = image.shape[1:]
        for box in keep_objects(search(image, side), width, height):
            rows.append((place, *box))
    return np.array(rows, dtype=np.float32)


def _image_or_blank(source: ImageSource, index: int) -> Tensor:
    try:
        return source.image(index)
    except UnreadableImageError:  # the loader skips the image, and says so
        return torch.zeros(3, _SHORTEST_SIDE, _SHORTEST_SIDE)


def _for_opencv(image: Tensor, side: int | None) -> np.ndarray:
    """Return an image (C, H, W) as 8-bit BGR (H, W, 3), with a longer side of at most ``side``."""
    pixels = image.float()
    if image.dtype != torch.uint8:
        pixels = pixels.clamp(0, 1) * 255
    if len(pixels) != 3:
        pixels = pixels.mean(dim=0).expand(3, -1, -1)
    longer_side = max(pixels.shape[1:])
    if side is not None and side < longer_side:
        shrink = side / longer_side
        size = [max(1, round(length * shrink)) for length in pixels.shape[1:]]
        pixels = F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]
    return pixels.round().byte().flip(0).permute(1, 2, 0).contiguous().numpy()


def _entry_name(source: ImageSource, chunk: range, side: int | None) -> str:
    """Return a name that changes with the images: with their files' paths and states, or else their pixels."""
    parts: list[str | bytes] = [f"{CACHE_VERSION} {side}"]
    for index in chunk:
        file = source.file_of(index)
        if file is not None and file.is_file() and len(source) > _MOST_READ_FILES and index != chunk.start:
            status = file.stat()
            parts.append(f"{file.resolve()} {status.st_size} {status.st_mtime_ns}")
        else:
            parts.append(identity_of(source, index))
    return f"{digest(parts)}.npy"


@contextmanager
def _search_threads() -> Iterator[ThreadPoolExecutor]:
    """Give a pool with a thread for each core. OpenCV's own threads, which would come on top, are off meanwhile."""
    opencv = _opencv("cv2")
    threads = opencv.getNumThreads()
    opencv.setNumThreads(1)
    try:
        with ThreadPoolExecutor(available_cores()) as pool:
            yield pool
    finally:
        opencv.setNumThreads(threads)


def _opencv(module: str) -> Any:
    return optional(module, "soco", "Selective search")
