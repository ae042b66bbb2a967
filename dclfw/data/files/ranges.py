"""Finding out from a sample of its files how many channels a set has, and what its numbers stand for."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.pixel_values import EIGHT_BIT_WHITE, Values
from dclfw.data.files import decode
from dclfw.data.files.raster import Raster, white_of
from dclfw.data.files.reading import numbers_of, strips_of
from dclfw.data.files.source import FileSource

ValueRange = Literal["type"] | tuple[float, float] | Sequence[tuple[float, float]]
"""The numbers that become 0 and 1, for all channels or for each, or "type" for those of the files' number type."""
Pairs = tuple[tuple[float, float], ...]
"""A range that has been checked: one low and high for all channels, or one for each."""

_MOST_FILES = 128
_MOST_NUMBERS = 2**27  # in all files of a sample together
_PIXELS_PER_FILE = 2**13
_TAIL = 0.001  # the share of the numbers at either end that may be outliers
_LEAST_SPREAD = 0.02  # the share of a model's range that images must span for the range to be meant for them
_FAR = 0.5  # a number that misses a measured range by this share of it was not meant for it
_MOST_FAR = 0.05  # the share of a sample's numbers that may be so far out
_DIM = 0.22  # the share of a model's range that images must reach, which those of three bits fewer do not
_DARK = 0.25  # the share of white that 14-bit data stays below
_CUSTOMARY_NODATA = (-32768.0, -32767.0, -9999.0, 65535.0)


class PixelSample(NamedTuple):
    """Some pixels of the files that are not plain 8-bit pictures."""

    channels: int | None
    """How many channels most of these files have, or None if there are no such files."""
    numbers: Tensor
    """(C, pixels), without the pixels that have no data, and without those of 8-bit files."""
    white: Tensor
    """(pixels,), the number that each pixel's type has for white."""
    nodata: float | None
    """The number that marks pixels without data."""
    missing: float
    """The share of the pixels that have no data."""
    dropped_alpha: bool
    """Whether a channel was dropped as alpha."""
    file_with_fourth_band: Path | None
    """A file that has a band after RGB, which is kept."""

    @property
    def is_wide(self) -> bool:
        """Whether any of the files has numbers of more than 8 bits."""
        return self.numbers.numel() > 0


class _FileSample(NamedTuple):
    """What one file adds to a ``PixelSample``."""

    path: Path
    channels: int
    pixels: Tensor | None
    """(C, pixels), or None for an 8-bit file."""
    white: float
    declared_nodata: float | None
    missing: float
    dropped_alpha: bool
    keeps_fourth_band: bool


def sample_of(source: FileSource, channels: int | None, nodata: float | None) -> PixelSample:
    """Sample up to 128 evenly spaced files, or fewer if they are large.

    Args:
        source: The files.
        channels: The channels that are asked for, which decide whether alpha and a band after RGB are kept.
        nodata: The number that the user has given for pixels without data.
    """
    files = list(_sample_files(source, channels, nodata))
    if files and all(file.missing == 1 for file in files):
        raise UserError(
            f"No pixel of {files[0].path} and the other images has data in all its channels. Remove a band "
            "that is empty throughout, or check --data.nodata."
        )
    counts = Counter(file.channels for file in files)
    commonest = counts.most_common(1)[0][0] if counts else None
    is_gray_with_rgb = commonest == 1 and 3 in counts
    numbers, white = _pooled(files, 3 if is_gray_with_rgb else commonest or 1)
    if nodata is None:
        declared = [file.declared_nodata for file in files if file.pixels is not None]
        nodata = next((mark for mark in declared if mark is not None), None)
    if nodata is None:
        customary = _customary_nodata(numbers)
        if customary is not None:
            return sample_of(source, channels, customary)
    return PixelSample(
        commonest,
        numbers,
        white,
        nodata,
        missing=float(np.mean([file.missing for file in files])) if files else 0.0,
        dropped_alpha=any(file.dropped_alpha for file in files),
        file_with_fourth_band=next((file.path for file in files if file.keeps_fourth_band), None),
    )


def values_for(sample: PixelSample, given: ValueRange | None, inherited: Values | None) -> tuple[Values, str]:
    """Return a set's values, and a phrase that says where their range comes from.

    The range that the user has ``given`` comes first. Then comes the one ``inherited`` from a model, if it fits, and
    then the sample's own. A set that fills the range of its number type gets no range.
    """
    white = 1 if sample.is_wide else EIGHT_BIT_WHITE  # which an export needs to know of files with a range
    if given is not None:
        is_type = isinstance(given, str) and given == "type"
        pairs = None if is_type else checked_pairs(given, "data.value_range", ", or the word type")
        return Values(pairs, sample.nodata, eight_bit=not is_type, white=1 if is_type else white), "as given"
    if inherited is not None and (sample.is_wide or inherited.eight_bit) and _fits(inherited, sample):
        if sample.nodata is not None:
            inherited = inherited._replace(nodata=sample.nodata)
        if inherited.range:
            inherited = inherited._replace(white=white)
        return inherited, "the model's"
    if not sample.is_wide:
        return Values(None, sample.nodata), ""
    if _fills_its_type(sample):
        return Values(None, sample.nodata, white=float(sample.white.max())), ""
    return Values(tuple(map(_range_of, sample.numbers)), sample.nodata), "measured on the training images"


def clipped_share(sample: PixelSample, values: Values) -> float:
    """Return the share of the sample's numbers that lie outside the range."""
    if not sample.is_wide:
        return 0.0
    scaled = values.scaled(sample.numbers[..., None]) if values.range else sample.numbers / sample.white
    return float(((scaled < 0) | (scaled > 1)).float().mean())


def _sample_files(source: FileSource, channels: int | None, nodata: float | None) -> Iterator[_FileSample]:
    """Yield samples of the files that are not plain pictures, in a random order, so that an early stop is no bias."""
    if not source.is_in_files:
        return
    numbers_read = 0
    for index in np.random.default_rng(0).permutation(evenly_spaced(len(source), _MOST_FILES)).tolist():
        if numbers_read >= _MOST_NUMBERS:
            return
        path = source.path(index)
        with suppress(UnreadableImageError):  # the loader skips the file, and says so
            if decode.is_plain(path):
                continue
            raster = decode.read_sample(path)
            numbers_read += raster.numbers.size
            yield _sample_file(path, raster, channels, nodata)


def _sample_file(path: Path, raster: Raster, channels: int | None, nodata: float | None) -> _FileSample:
    height = raster.numbers.shape[1]
    pixels = []
    missing = 0
    for _, strip in strips_of(raster):
        image = numbers_of(strip, channels, nodata)
        missing += int(image[0].isnan().sum())
        if raster.numbers.dtype != np.uint8:
            pixels.append(_some_pixels(image, math.ceil(_PIXELS_PER_FILE * image.shape[1] / height)))
    return _FileSample(
        path,
        channels=len(image),
        pixels=torch.cat(pixels, dim=1) if pixels else None,
        white=white_of(raster.numbers.dtype),
        declared_nodata=raster.nodata,
        missing=missing / raster.numbers[0].size,
        dropped_alpha=raster.extra > 0 and len(image) < len(raster.numbers),
        keeps_fourth_band=raster.has_band_after_rgb and len(image) == 4,
    )


def _some_pixels(image: Tensor, count: int) -> Tensor:
    """Return random pixels (C, pixels) that have data, and among them each channel's lowest and highest."""
    pixels = image.flatten(1)
    pixels = pixels[:, ~pixels[0].isnan()]
    if pixels.shape[1] <= count:
        return pixels
    drawn = torch.from_numpy(np.random.default_rng(0).integers(pixels.shape[1], size=count))
    return pixels[:, torch.cat([drawn, pixels.argmin(dim=1), pixels.argmax(dim=1)])]


def _pooled(files: Sequence[_FileSample], channels: int) -> tuple[Tensor, Tensor]:
    """Return the numbers (C, pixels) of the files that are gray or have ``channels``, and each pixel's white."""
    numbers = [torch.zeros(channels, 0)]
    white = [torch.zeros(0)]
    for file in files:
        if file.pixels is not None and file.channels in (1, channels):
            numbers.append(file.pixels.expand(channels, -1))
            white.append(torch.full(file.pixels.shape[1:], float(file.white)))
    return torch.cat(numbers, dim=1), torch.cat(white)


def _customary_nodata(numbers: Tensor) -> float | None:
    """Find a mark such as -9999 that no file declares. Such a mark is more than twice as far out as any number."""
    for mark in _CUSTOMARY_NODATA:
        others = numbers[numbers != mark]
        if 0 < len(others) < numbers.numel() and float((others / mark).max()) < 0.5:
            return mark
    return None


def _fits(values: Values, sample: PixelSample) -> bool:
    """Tell whether a model's values can be meant for the sample's images."""
    if values.range is None:
        # A model whose white is that of the files had images that filled their type.
        is_dim = sample.is_wide and values.white == sample.white.max() and (sample.numbers / sample.white).max() < _DIM
        return clipped_share(sample, values) < _TAIL and not is_dim
    channels = 3 if sample.channels is None else len(sample.numbers)
    if len(values.range) not in (1, channels):
        return False
    least_reached = _DIM * float(np.abs(values.range).max())
    if not sample.is_wide:
        return white_of(np.dtype(np.uint8)) >= least_reached
    scaled = values.scaled(sample.numbers[..., None])
    if values.eight_bit:  # a window that the user has given may cut off much, as that for soft tissue does with air
        is_far = scaled.median() > 1 + 2 * _FAR
    else:
        is_far = ((scaled < -_FAR) | (scaled > 1 + _FAR)).float().mean() > _MOST_FAR
    is_dim = sample.numbers.abs().max() < least_reached
    spreads = scaled.clamp(0, 1).amax(dim=1) - scaled.clamp(0, 1).amin(dim=1)
    return float(spreads.max()) > _LEAST_SPREAD and not is_far and not is_dim


def _fills_its_type(sample: PixelSample) -> bool:
    """Tell whether the numbers of each type lie between its black and its white, and are not all dark."""
    for white in sample.white.unique():
        scaled = (sample.numbers[:, sample.white == white] / white).numpy()
        if scaled.min() < 0 or scaled.max() > 1 or np.quantile(scaled, 1 - _TAIL) < _DARK:
            return False
    return True


def _range_of(numbers: Tensor) -> tuple[float, float]:
    """Return one channel's extremes. Where a few outliers would more than double the span, they are left out."""
    lowest, low, high, highest = np.quantile(numbers.numpy(), (0, _TAIL, 1 - _TAIL, 1), method="nearest").tolist()
    span = high - low if high > low else highest - lowest
    if low - lowest <= span:
        low = lowest
    if highest - high <= span:
        high = highest
    if high <= low:  # the channel is constant
        high = low + max(1, abs(low))
    return low, high


def checked_pairs(given: Any, flag: str, or_else: str = "") -> Pairs:
    """Return the range that the user has given to a flag. ``or_else`` ends the message with what else it takes."""
    if not _are_rising_pairs(given):
        raise UserError(
            f"{flag} cannot be {given}. Give [LOW,HIGH] with LOW below HIGH, or a list of such pairs with one for "
            f"each channel{or_else}."
        )
    return tuple((low, high) for low, high in np.array(given, float).reshape(-1, 2).tolist())


def _are_rising_pairs(given: Any) -> bool:
    try:
        pairs = np.array(given, np.float32)  # in which the images are scaled
    except (TypeError, ValueError):
        return False
    if pairs.shape[-1:] != (2,):
        return False
    return bool(np.isfinite(pairs).all() and (pairs[..., 0] < pairs[..., 1]).all())
