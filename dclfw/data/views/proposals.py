"""Selective search (Uijlings et al., 2013) through OpenCV, computed once per image and kept on disk."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dclfw.base.distributed import available_cores
from dclfw.base.errors import UnreadableImageError, UserError, optional
from dclfw.base.files import replacing
from dclfw.data.source import ImageSource
from dclfw.storage.cache import CACHE_VERSION, cache_dir

_SCALE, _SIGMA = 300, 0.9  # of the first segmentation
_CHUNK = 16  # images per cache file


class Proposals:
    """Each image's boxes (P, 4), in shares of the image."""

    def __init__(self, rows: np.ndarray, images: int) -> None:
        self._boxes, self._starts = rows[:, 1:].astype(np.float32), np.searchsorted(rows[:, 0], np.arange(images + 1))

    def __getitem__(self, index: int) -> np.ndarray:
        return self._boxes[self._starts[index] : self._starts[index + 1]]


def find_proposals(source: ImageSource, side: int | None, cache: str | None) -> Proposals:
    """The filtered proposals of every image. Those not yet in the cache are computed on the job's cores."""
    directory = Path(cache).expanduser() if cache else cache_dir() / "proposals"
    chunks = [range(first, min(first + _CHUNK, len(source))) for first in range(0, len(source), _CHUNK)]
    paths = [directory / f"{_fingerprint(source, chunk, side)}.npy" for chunk in chunks]

    def compute(path: Path, chunk: range) -> int:
        found = [(index - chunk[0], _image_or_blank(source, index)) for index in chunk]
        rows = [
            (offset, *box) for offset, image in found for box in keep_objects(search(image, side), *image.shape[:0:-1])
        ]
        with replacing(path) as file:
            np.save(file, np.array(rows, dtype=np.float32))
        return len(chunk)

    if not all(path.is_file() for path in paths):
        opencv = optional("cv2", "soco", "Selective search")
        threads = opencv.getNumThreads()
        opencv.setNumThreads(1)  # its own pool would come on top of ours
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(directory / ".lock"), ThreadPoolExecutor(available_cores()) as pool:
                missing = {path: chunk for path, chunk in zip(paths, chunks, strict=True) if not path.is_file()}
                with tqdm(desc="Selective search", total=sum(map(len, missing.values())), unit="image") as progress:
                    for done in pool.map(compute, missing, missing.values()):
                        progress.update(done)
        except OSError as error:
            raise UserError(f"Cannot write to {directory}: {error.strerror}. Set --data.regions.cache_dir.") from error
        finally:
            opencv.setNumThreads(threads)
    rows = [
        np.load(path).astype(np.float64) + np.eye(5)[0] * chunk[0] for path, chunk in zip(paths, chunks, strict=True)
    ]
    return Proposals(np.concatenate(rows), len(source))


def search(image: Tensor, side: int | None = None) -> np.ndarray:
    """Every region's box (P, 4), in shares of the image, which is first shrunk to a longer side of ``side``."""
    pixels = image.float() if image.dtype == torch.uint8 else image.float().clamp(0, 1) * 255
    pixels = pixels if len(pixels) == 3 else pixels.mean(dim=0).expand(3, -1, -1)
    if side is not None and (shrink := side / max(pixels.shape[1:])) < 1:
        size = [max(1, round(length * shrink)) for length in pixels.shape[1:]]
        pixels = F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]
    height, width = pixels.shape[1:]
    searcher = _opencv().segmentation.createSelectiveSearchSegmentation()
    searcher.setBaseImage(pixels.round().byte().flip(0).permute(1, 2, 0).contiguous().numpy())  # BGR
    searcher.switchToSingleStrategy(_SCALE, _SIGMA)
    found = np.unique(np.reshape(searcher.process(), (-1, 4)), axis=0)  # sorted, as OpenCV's order is random
    return np.concatenate([found[:, :2], found[:, :2] + found[:, 2:]], axis=1) / (width, height, width, height)


def keep_objects(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """SoCo's filter by side, shape and share of the image. If nothing is left, the last rules are dropped in turn."""
    across, down = ((boxes[:, 2:] - boxes[:, :2]) * (width, height)).T
    share = np.sqrt(across * down / (width * height))
    rules = [
        np.minimum(across, down) >= 32,
        (across <= 3 * down) & (down <= 3 * across),
        (share >= 0.3) & (share <= 0.8),
    ]
    for count in (3, 2, 1):
        if (kept := np.all(rules[:count], axis=0)).any():
            return boxes[kept]
    return np.array([[0.0, 0.0, 1.0, 1.0]])


def _image_or_blank(source: ImageSource, index: int) -> Tensor:
    try:
        return source.image(index)
    except UnreadableImageError:  # the loader skips it, and says so
        return torch.zeros(3, 32, 32)


def _fingerprint(source: ImageSource, chunk: range, side: int | None) -> str:
    """Changes with the images: by their files' names, sizes and times, or without files by their pixels."""
    digest = hashlib.sha256(f"{CACHE_VERSION} {side}".encode())
    for index in chunk:
        if hasattr(source, "path") and (path := source.path(index).absolute()).is_file():
            status = path.stat()
            digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}"))
        else:
            digest.update(source.image(index).numpy().tobytes())
    return digest.hexdigest()[:32]


def _opencv() -> Any:
    optional("cv2", "soco", "Selective search")
    return optional("cv2.ximgproc", "soco", "Selective search")
