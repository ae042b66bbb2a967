"""Small copies of images, which do not depend on how a set's channels and value range are read."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dclfw.base.distributed import available_cores
from dclfw.base.errors import UserError
from dclfw.data.files import decode, formats
from dclfw.data.files.reading import numbers_of
from dclfw.data.files.source import FileSource
from dclfw.data.source import ImageSource

SIDE = 64
COLOR_SIDE = 16

_SAMPLED_SIDE = 256  # pixels that are kept at least, as all of a large image's floats would take much memory
_MOST_THREADS = 8  # each may hold a whole image of 2^26 pixels
# The marks that files use without declaring them. Beside one, all else in an image would look plain.
_NO_DATA_UP_TO = -9999
_NO_DATA_OF_16_BITS = 65535
_LEAST_CONTRAST = 1e-4  # as a share of the brightness; less is rounding


class Thumbnails(NamedTuple):
    """N images, squeezed into squares. One that cannot be read is all zeros."""

    gray: Tensor
    """(N, SIDE, SIDE), float16, each with a mean of 0 and a deviation of 1, or all zeros if the image is blank."""
    colors: Tensor
    """(N, 3, COLOR_SIDE, COLOR_SIDE), in the image's own numbers."""


def thumbnails_of(source: ImageSource, indices: Sequence[int] | np.ndarray) -> Thumbnails:
    """Decode some images of a source."""
    gray = torch.zeros(len(indices), SIDE, SIDE, dtype=torch.float16)
    colors = torch.zeros(len(indices), 3, COLOR_SIDE, COLOR_SIDE)
    read = partial(_thumbnail, source)
    # The decoders change the filters of warnings, which threads would not restore in the right order.
    with warnings.catch_warnings():
        pool = ThreadPoolExecutor(min(_MOST_THREADS, available_cores()))
        try:
            each = pool.map if isinstance(source, FileSource) else map  # a Dataset draws from the global generators
            results = each(read, map(int, indices))
            progress = tqdm(results, "Looking for related images", len(indices), leave=False, unit="image", delay=2)
            for place, result in enumerate(progress):
                if result is not None:
                    gray[place], colors[place] = result
        finally:
            pool.shutdown(cancel_futures=True)
    return Thumbnails(gray, colors)


def _thumbnail(source: ImageSource, index: int) -> tuple[Tensor, Tensor] | None:
    try:
        image = _pixels(source, index)
    except UserError:  # the loader meets the image too, and says what is wrong with it
        return None
    if image.dtype != torch.uint8:
        image = image.float()
        image = torch.where((image > _NO_DATA_UP_TO) & (image != _NO_DATA_OF_16_BITS), image, torch.nan)
        image = image.nan_to_num(float(image.nanmean().nan_to_num()))
    small = F.interpolate(image[None], (SIDE, SIDE), mode="bilinear", antialias=True)[0].float()
    colors = F.adaptive_avg_pool3d(small[None], (3, COLOR_SIDE, COLOR_SIDE))[0]
    for gray in (small.mean(dim=0), *small):  # colors such as pure red and blue have the same mean
        if gray.std() > _LEAST_CONTRAST * gray.abs().mean():
            return (gray - gray.mean()) / gray.std(), colors
    return torch.zeros(SIDE, SIDE), colors


def _pixels(source: ImageSource, index: int) -> Tensor:
    """Return an image (C, H, W) in any range of numbers, and smaller than it is if that is cheaper."""
    if not isinstance(source, FileSource):
        return source.at_visit(0, 0).image(index)
    path = source.path(index)
    content = source.content(index)
    if content is None and not formats.is_lossy(path.name):
        raster = decode.read_sample(path)
        step = 1 if raster.numbers.dtype == np.uint8 else max(1, min(raster.numbers.shape[1:]) // _SAMPLED_SIDE)
        return numbers_of(raster._replace(numbers=raster.numbers[:, ::step, ::step]), None)
    picture = decode.open_image(path, content)
    return picture.decode(min(picture.size) / SIDE)
