"""How the numbers of a ``Raster`` become pixels."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UnreadableImageError, UserError, log
from dclfw.core.pixel_values import Values, for_model, without_nodata
from dclfw.data.files.raster import Raster, as_tensor, white_of

_MOST_CLIPPED = 0.05  # the share of an image's numbers that may be clipped without a warning
_FAR_OUTSIDE = 2  # times the range's span, which a bright scene of the same sensor does not reach
_STRIP_NUMBERS = 2**21
_FOR_A_FITTED_HEAD = "For new images that `dclfw predict` gives to a fitted head, the flag is --new_range."

_warned_of_clipping: set[Values] = set()


class Reading(NamedTuple):
    """How a set's files become images.

    Its ``repr`` is part of the names of cached entries, so a change of its name or fields discards users' caches.
    """

    channels: int | None = 3
    """How many channels the images have. Gray and RGB are converted into each other. None keeps each file's own."""
    values: Values = Values()
    """What the files' numbers stand for."""
    shown: tuple[int, Sequence[int] | None] | None = None
    """If the images are then fitted to a model: the model's channels, and the bands that an RGB model gets."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Reading":
        """Rebuild what :meth:`record` gave."""
        return cls(record["channels"], Values.of(record["values"]), record["shown"])

    def record(self) -> dict[str, Any]:
        """Return the reading as plain data."""
        return {**self._asdict(), "values": self.values.record()}

    def image(self, raster: Raster, name: Path | str) -> Tensor:
        """Return a raster's image (C, H, W): uint8, or float32 from 0 to 1 with NaN where there is no data."""
        has_range = self.values.range and (raster.numbers.dtype != np.uint8 or self.values.eight_bit)
        if raster.numbers.dtype == np.uint8 and not has_range and not _has_marks(raster, self.values.nodata):
            return self.fitted(self._numbers(raster._replace(nodata=None), None, name))
        image = None
        outside = torch.zeros(2)
        for rows, strip in strips_of(raster):
            numbers = self._numbers(strip, self.values.nodata, name).float()
            scaled = self.values.scaled(numbers) if has_range else numbers / white_of(raster.numbers.dtype)
            clipped = scaled.clamp(0, 1)
            outside += _shares_outside(scaled, clipped) * clipped.shape[1] / raster.numbers.shape[1]
            fitted = self.fitted(1 - clipped if raster.inverted else clipped)
            if fitted.shape[1] == raster.numbers.shape[1]:
                image = fitted
                break
            if image is None:
                image = fitted.new_empty(len(fitted), *raster.numbers.shape[1:])
            image[:, rows] = fitted
        self._check_clipping(float(outside[0]), float(outside[1]), name)
        assert image is not None
        return image

    def fitted(self, image: Tensor) -> Tensor:
        """Convert the channels of an image (C, H, W) to the set's, and then to the model's."""
        if len(image) == 1 and self.channels == 3:
            image = image.expand(3, -1, -1)  # which takes no memory
        image = for_model(image, self.channels or len(image))
        return for_model(image, *self.shown) if self.shown else image

    def _numbers(self, raster: Raster, nodata: float | None, name: Path | str) -> Tensor:
        numbers = numbers_of(raster, self.channels, nodata)
        if self.channels is not None and not can_convert(len(numbers), self.channels):
            raise UserError(
                f"{name} has {len(numbers)} channel(s), but {self.channels} are wanted. All images need as many as "
                "--data.channels and the model have."
            )
        return numbers

    def _check_clipping(self, share: float, far_share: float, name: Path | str) -> None:
        """Name the first image that loses a large ``share`` of its numbers by being clipped to 0 and 1.

        An image that is mostly far outside a measured range is in another one, and nothing of it would be left.
        """
        is_measured = self.values.range and not self.values.eight_bit
        if is_measured and far_share > 0.5:
            raise UnreadableImageError(
                f"Most of {name} lies far outside the value range ({self.values}). Save it as the other images are "
                f"saved, or give a --data.value_range '[LOW,HIGH]' for all. {_FOR_A_FITTED_HEAD}"
            )
        if share > _MOST_CLIPPED and self.values not in _warned_of_clipping:
            _warned_of_clipping.add(self.values)
            log.warning(
                "%.0f%% of %s lies outside the value range (%s), and is clipped to it. Other images may be too. "
                "Give a wider --data.value_range '[LOW,HIGH]'. %s",
                100 * share,
                name,
                self.values,
                _FOR_A_FITTED_HEAD,
            )


def _shares_outside(scaled: Tensor, clipped: Tensor) -> Tensor:
    """Return the shares of the numbers that were clipped, and that were far outside."""
    excess = (scaled - clipped).abs_()
    if not excess.max() > 0 and not excess.sum().isnan():
        return torch.zeros(2)
    return torch.stack([(excess > limit).count_nonzero() for limit in (0, _FAR_OUTSIDE)]) / excess.numel()


def _has_marks(raster: Raster, nodata: float | None) -> bool:
    """Tell whether an image of 8 bits has pixels without data."""
    colors = raster.numbers[: len(raster.numbers) - raster.extra]
    return any((colors == mark).all(axis=0).any() for mark in {raster.nodata, nodata} - {None})


def can_convert(channels: int, wanted: int) -> bool:
    """Tell whether an image of so many channels can join a set of ``wanted`` channels. Gray and RGB can be mixed."""
    return channels == wanted or {channels, wanted} == {1, 3}


def strips_of(raster: Raster) -> Iterator[tuple[slice, Raster]]:
    """Yield a few rows at a time, so that the arithmetic on a large image takes no memory to speak of."""
    bands, height, width = raster.numbers.shape
    step = max(1, _STRIP_NUMBERS // (bands * width))
    for top in range(0, height, step):
        rows = slice(top, top + step)
        yield rows, raster._replace(numbers=raster.numbers[:, rows])


def numbers_of(raster: Raster, channels: int | None, nodata: float | None = None) -> Tensor:
    """Return a raster's numbers (C, H, W), with NaN for no data.

    Alpha is dropped, unless ``channels`` counts it. A band after RGB is kept, unless they ask for gray or RGB.
    """
    image = as_tensor(raster.numbers)
    if raster.extra and channels != len(image):
        image = _without_alpha(image, raster)
    elif raster.has_band_after_rgb and len(image) == 4 and channels in (1, 3):
        image = image[:3]
    if image.is_floating_point():
        return without_nodata(image, raster.nodata, nodata)
    if raster.nodata is None and nodata is None:
        return image
    marked = without_nodata(image.float(), raster.nodata, nodata, eight_bit=True)
    return marked if marked.sum().isnan() else image  # an image that needs no NaN stays in 8 bits


def unscaled(raster: Raster) -> Tensor:
    """Return a raster's image (C, H, W) by the range of its number type, without clipping, and with NaN for no data."""
    image = numbers_of(raster, None)
    return image / white_of(raster.numbers.dtype) if image.is_floating_point() else image


def _without_alpha(image: Tensor, raster: Raster) -> Tensor:
    """Return the color channels of a raster's image, as they were before any multiplication by alpha."""
    colors = image[: -raster.extra]
    if not (raster.premultiplied and image.is_floating_point()):
        return colors
    alpha = image[-1:]
    white = white_of(raster.numbers.dtype)
    return torch.where(alpha > 0, colors * white / alpha, 0).clamp(max=white)
