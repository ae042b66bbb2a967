"""Finding out from a sample of its files how many channels a set has, and what its numbers stand for."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.data import arrays, decode
from dclfw.data.labelled import FileSource
from dclfw.data.source import evenly_spaced
from dclfw.errors import UnreadableImageError, UserError
from dclfw.values import Values

ValueRange = Literal["type"] | tuple[float, float] | Sequence[tuple[float, float]]
"""The numbers that become 0 and 1, for all channels or for each, or "type" for those of the files' number type."""

_MOST_FILES, _MOST_NUMBERS, _PIXELS_PER_FILE = 128, 2**27, 2**13
_TAIL = 0.001
_DARK = 0.25  # of white, which 14-bit data stays below
_CUSTOMARY_NODATA = (-32768.0, -32767.0, -9999.0)


class Sample(NamedTuple):
    """Some pixels of the files that are not plain 8-bit pictures."""

    channels: int | None
    """How many most of them have, or None if there are none."""
    numbers: Tensor
    """(C, pixels), without those that have no data. 8-bit files are not among them."""
    white: Tensor
    """(pixels,), the number that each pixel's type has for white."""
    nodata: float | None
    extra: bool
    """Whether a channel was dropped as alpha."""


def sample_of(source: FileSource, channels: int, nodata: float | None) -> Sample:
    """Read up to 128 evenly spaced files, or fewer if they are large."""
    indices = np.random.default_rng(0).permutation(evenly_spaced(len(source), _MOST_FILES)).tolist()
    found, declared, total, extra = [], Counter[float](), 0, False
    counts = Counter[int]()
    for index in indices if source.is_in_files else ():
        with suppress(UnreadableImageError):  # the loader skips it, and says so
            if total < _MOST_NUMBERS and not decode.is_plain(path := source.path(index)):
                raster = decode.read_raster(path)
                image, total = decode.numbers_of(raster, channels, nodata), total + raster.numbers.size
                counts[len(image)] += 1
                extra |= len(image) < len(raster.numbers)
                if raster.numbers.dtype != np.uint8:
                    found.append((_some_pixels(image), arrays.white_of(raster.numbers.dtype)))
                    declared.update([] if raster.nodata is None else [raster.nodata])
    own = counts.most_common(1)[0][0] if counts else None
    width = 3 if own in (1, 3) and counts[3] else own or 1
    found = [(pixels.expand(width, -1), white) for pixels, white in found if len(pixels) in (1, width)]
    numbers = torch.cat([torch.zeros(width, 0), *(pixels for pixels, _ in found)], dim=1)
    white = torch.cat([torch.zeros(0), *(torch.full(pixels.shape[1:], float(top)) for pixels, top in found)])
    if nodata is None and (nodata := next(iter(declared), None)) is None:
        nodata = _customary_nodata(numbers)
        kept = torch.ones_like(white, dtype=torch.bool) if nodata is None else (numbers != nodata).all(dim=0)
        numbers, white = numbers[:, kept], white[kept]
    return Sample(own, numbers, white, nodata, extra)


def values_for(sample: Sample, given: ValueRange | None, inherited: Values | None) -> tuple[Values, str]:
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
        return Values(None, sample.nodata), ""
    return Values(tuple(map(_range_of, sample.numbers)), sample.nodata), "measured on the training images"


def clipped_share(sample: Sample, values: Values) -> float:
    """Return the share of the sample's numbers that lie outside the range."""
    if not sample.numbers.numel():
        return 0.0
    scaled = values.scaled(sample.numbers[..., None]) if values.range else sample.numbers / sample.white
    return float(((scaled < 0) | (scaled > 1)).float().mean())


def _fits(values: Values, sample: Sample) -> bool:
    """Tell whether a model's values can be meant for these images."""
    if values.range is None:
        return clipped_share(sample, values) < _TAIL
    return len(values.range) in (1, len(sample.numbers) if sample.channels else 3)


def _some_pixels(image: Tensor) -> Tensor:
    """Return random pixels (C, n) that have data, and among them each channel's lowest and highest."""
    pixels = image.flatten(1)
    pixels = pixels[:, ~pixels[0].isnan()]
    if pixels.shape[1] <= _PIXELS_PER_FILE:
        return pixels
    drawn = torch.from_numpy(np.random.default_rng(0).integers(pixels.shape[1], size=_PIXELS_PER_FILE))
    return pixels[:, torch.cat([drawn, pixels.argmin(dim=1), pixels.argmax(dim=1)])]


def _customary_nodata(numbers: Tensor) -> float | None:
    """Find a mark such as -9999 that no file declares: the lowest number, far below the next."""
    lowest = float(numbers.min()) if numbers.numel() else 0
    others = numbers[numbers > lowest]
    return lowest if lowest in _CUSTOMARY_NODATA and len(others) and float(others.min()) > lowest / 2 else None


def _fills_its_type(sample: Sample) -> bool:
    scaled = (sample.numbers / sample.white).numpy()
    return bool(scaled.min() >= 0 and scaled.max() <= 1 and np.quantile(scaled, 1 - _TAIL) >= _DARK)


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
