"""Finding out from a sample of its files how many channels a set has, and what its numbers stand for."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.pixel_values import Values
from dclfw.data.files import arrays, decode
from dclfw.data.files.source import FileSource

ValueRange = Literal["type"] | tuple[float, float] | Sequence[tuple[float, float]]
"""The numbers that become 0 and 1, for all channels or for each, or "type" for those of the files' number type."""

_MOST_FILES, _MOST_NUMBERS, _PIXELS_PER_FILE = 128, 2**27, 2**13
_TAIL = 0.001
_LEAST_SPREAD = 0.02  # of a range that is meant for these images
_DARK = 0.25  # of white, which 14-bit data stays below
_CUSTOMARY_NODATA = (-32768.0, -32767.0, -9999.0, 65535.0)


class PixelSample(NamedTuple):
    """Some pixels of the files that are not plain 8-bit pictures."""

    channels: int | None
    """How many most of them have, or None if there are none."""
    numbers: Tensor
    """(C, pixels), without those that have no data. 8-bit files are not among them."""
    white: Tensor
    """(pixels,), the number that each pixel's type has for white."""
    nodata: float | None
    missing: float
    """The share of the pixels that have no data."""
    extra: bool
    """Whether a channel was dropped as alpha."""
    has_more: Path | None
    """A file with further pages or planes."""


def sample_of(source: FileSource, channels: int, nodata: float | None) -> PixelSample:
    """Read up to 128 evenly spaced files, or fewer if they are large."""
    indices = np.random.default_rng(0).permutation(evenly_spaced(len(source), _MOST_FILES)).tolist()
    found, declared, missing, counts = [], [], [], Counter[int]()
    total, extra, has_more = 0, False, None
    for index in indices if source.is_in_files else ():
        with suppress(UnreadableImageError):  # the loader skips it, and says so
            if total < _MOST_NUMBERS and not decode.is_plain(path := source.path(index)):
                raster = decode.read_raster(path)
                image, total = decode.numbers_of(raster, channels, nodata), total + raster.numbers.size
                counts[len(image)] += 1
                missing.append(float(image[0].isnan().float().mean()))
                extra, has_more = extra or len(image) < len(raster.numbers), path if raster.has_more else has_more
                if raster.numbers.dtype != np.uint8:
                    found.append((_some_pixels(image), arrays.white_of(raster.numbers.dtype)))
                    declared += [] if raster.nodata is None else [raster.nodata]
    if missing and min(missing) == 1:
        raise UserError(
            f"No pixel of {source.path(indices[0])} and the other images has data in all its channels. Remove a band "
            "that is empty throughout, or check --data.nodata."
        )
    own = counts.most_common(1)[0][0] if counts else None
    width = 3 if own in (1, 3) and counts[3] else own or 1
    found = [(pixels.expand(width, -1), white) for pixels, white in found if len(pixels) in (1, width)]
    numbers = torch.cat([torch.zeros(width, 0), *(pixels for pixels, _ in found)], dim=1)
    white = torch.cat([torch.zeros(0), *(torch.full(pixels.shape[1:], float(top)) for pixels, top in found)])
    if nodata is None and not declared and (nodata := _customary_nodata(numbers)) is not None:
        return sample_of(source, channels, nodata)
    nodata = declared[0] if nodata is None and declared else nodata
    return PixelSample(own, numbers, white, nodata, float(np.mean(missing or [0])), extra, has_more)


def values_for(sample: PixelSample, given: ValueRange | None, inherited: Values | None) -> tuple[Values, str]:
    """Return a set's values, and where their range comes from.

    The user's range comes first, then that of the model if it fits, and then the sample's own. A set that fills the
    range of its number type gets none.
    """
    if given is not None:
        return Values(_checked(given), sample.nodata, eight_bit=given != "type"), "as given"
    is_wide = sample.numbers.numel() > 0
    if inherited and (is_wide or inherited.eight_bit) and _fits(inherited, sample):
        return inherited._replace(nodata=inherited.nodata if sample.nodata is None else sample.nodata), "the model's"
    if not is_wide or _fills_its_type(sample):
        return Values(None, sample.nodata, white=float(sample.white.max()) if is_wide else 1), ""
    return Values(tuple(map(_range_of, sample.numbers)), sample.nodata), "measured on the training images"


def clipped_share(sample: PixelSample, values: Values) -> float:
    """Return the share of the sample's numbers that lie outside the range."""
    if not sample.numbers.numel():
        return 0.0
    scaled = values.scaled(sample.numbers[..., None]) if values.range else sample.numbers / sample.white
    return float(((scaled < 0) | (scaled > 1)).float().mean())


def _fits(values: Values, sample: PixelSample) -> bool:
    """Tell whether a model's values can be meant for these images."""
    if values.range is None:
        return clipped_share(sample, values) < _TAIL
    if len(values.range) not in (1, len(sample.numbers) if sample.channels else 3):
        return False
    scaled = values.scaled(sample.numbers[..., None]).clamp(0, 1)
    return not scaled.numel() or float(scaled.amax(dim=1).sub(scaled.amin(dim=1)).max()) > _LEAST_SPREAD


def _some_pixels(image: Tensor) -> Tensor:
    """Return random pixels (C, n) that have data, and among them each channel's lowest and highest."""
    pixels = image.flatten(1)
    pixels = pixels[:, ~pixels[0].isnan()]
    if pixels.shape[1] <= _PIXELS_PER_FILE:
        return pixels
    drawn = torch.from_numpy(np.random.default_rng(0).integers(pixels.shape[1], size=_PIXELS_PER_FILE))
    return pixels[:, torch.cat([drawn, pixels.argmin(dim=1), pixels.argmax(dim=1)])]


def _customary_nodata(numbers: Tensor) -> float | None:
    """Find a mark such as -9999 that no file declares: it lies far beyond all other numbers."""
    for mark in _CUSTOMARY_NODATA:
        others = numbers[numbers != mark]
        if 0 < len(others) < numbers.numel() and float((others / mark).max()) < 0.5:
            return mark
    return None


def _fills_its_type(sample: PixelSample) -> bool:
    each = [(sample.numbers[:, sample.white == white] / white).numpy() for white in sample.white.unique()]
    return all(own.min() >= 0 and own.max() <= 1 and np.quantile(own, 1 - _TAIL) >= _DARK for own in each)


def _range_of(numbers: Tensor) -> tuple[float, float]:
    """Return one channel's extremes. Where a few outliers would more than double the span, they are left out."""
    lowest, low, high, highest = np.quantile(numbers.numpy(), (0, _TAIL, 1 - _TAIL, 1), method="nearest").tolist()
    span = (high - low) or highest - lowest
    low, high = lowest if low - lowest <= span else low, highest if highest - high <= span else high
    return (low, high) if high > low else (low, low + max(1, abs(low)))


def _checked(given: Any) -> tuple[tuple[float, float], ...] | None:
    if isinstance(given, str) and given == "type":
        return None
    try:
        pairs = np.array(given, np.float32).reshape(-1, 2) if np.shape(given)[-1] == 2 else None
    except (IndexError, TypeError, ValueError):
        pairs = None
    if pairs is None or not (np.isfinite(pairs).all() and (pairs[:, 0] < pairs[:, 1]).all()):
        raise UserError(
            f"data.value_range cannot be {given}. Give [LOW,HIGH] with LOW below HIGH, a list of such pairs with one "
            "for each channel, or the word type."
        )
    return tuple((low, high) for low, high in np.array(given, float).reshape(-1, 2).tolist())
