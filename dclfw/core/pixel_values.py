"""How the numbers in a scientific image become pixels from 0 to 1, and which bands an RGB model is shown."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dclfw.base.errors import UserError

LARGEST_NUMBER = 1e30
"""From this magnitude on, a number marks a pixel without data. GDAL's default mark is float32's lowest number."""

EIGHT_BIT_WHITE = 255

_GRAY_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue


class Values(NamedTuple):
    """What the numbers in a set of images stand for. A run and its exports keep it."""

    range: tuple[tuple[float, float], ...] | None = None
    """The numbers that become 0 and 1, for each channel or once for all. With None, the files' number type decides."""
    nodata: float | None = None
    """The number that marks a pixel without data. NaN and infinity always do."""
    eight_bit: bool = False
    """Whether the range is also meant for 8-bit files."""
    white: float = 1
    """The number that the files' type has for white. With a range it changes no pixel, and marks 8-bit files."""

    @classmethod
    def of(cls, record: Any) -> "Values":
        """Rebuild the values that :meth:`record` gave."""
        try:
            pairs = record["range"]
            if pairs is not None:
                pairs = tuple((float(low), float(high)) for low, high in pairs)
            nodata = None if record["nodata"] is None else float(record["nodata"])
            return cls(pairs, nodata, bool(record["eight_bit"]), float(record["white"]))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"The stored value range is damaged ({error!r}). Use another copy of the model.") from error

    def record(self) -> dict[str, Any]:
        """Return the values as plain data."""
        record = self._asdict()
        if self.range:
            record["range"] = [list(pair) for pair in self.range]
        return record

    def scaled(self, numbers: Tensor) -> Tensor:
        """Map floating-point numbers (..., C, H, W) by the range, without clipping them."""
        assert self.range is not None
        if len(self.range) not in (1, numbers.shape[-3]):
            raise UserError(
                f"The images have {numbers.shape[-3]} channel(s), but the value range is for {len(self.range)}. "
                "Give one [LOW,HIGH] for all channels, or one for each."
            )
        low, high = numbers.new_tensor(self.range).T[..., None, None]
        return (numbers - low) / (high - low)

    def pixels(self, numbers: Tensor) -> Tensor:
        """Return the files' own numbers (..., C, H, W) as pixels from 0 to 1.

        Without a range, an image whose numbers are all below 2 is taken to be scaled already.
        """
        numbers = without_nodata(numbers, self.nodata)
        if self.range is not None:
            return filled(self.scaled(numbers).clamp(0, 1))
        numbers = filled(numbers)
        is_unscaled = numbers.amax(dim=(-3, -2, -1), keepdim=True) >= 2
        return torch.where(is_unscaled, numbers / self.white, numbers)

    def __str__(self) -> str:
        text = "that of the number type"
        if self.range:
            text = ", ".join(f"{low:g} to {high:g}" for low, high in self.range)
        if self.nodata is not None:
            text += f"; {self.nodata:g} is no data"
        return text


def values_in(record: Mapping[str, Any]) -> Values | None:
    """Return the values in a checkpoint's or an export's record, or None if its images had no value range."""
    stored = record.get("values")
    return None if stored is None else Values.of(stored)


def without_nodata(numbers: Tensor, *nodata: float | None, eight_bit: bool = False) -> Tensor:
    """Put NaN into all channels of the pixels (..., C, H, W) that have no data in any channel.

    Zero, and any 8-bit number, is also an ordinary value of one channel. So it counts only if all channels have it.
    """
    missing = ~(numbers.abs() < LARGEST_NUMBER).all(dim=-3, keepdim=True)
    for mark in nodata:
        if mark is None:
            continue
        is_marked = numbers == mark
        if eight_bit or mark == 0:
            missing |= is_marked.all(dim=-3, keepdim=True)
        else:
            missing |= is_marked.any(dim=-3, keepdim=True)
    return numbers.masked_fill(missing, math.nan)


def filled(images: Tensor) -> Tensor:
    """Give the NaN pixels of images (..., C, H, W) their channel's mean, so that a network can take them."""
    if not images.is_floating_point():
        return images
    if images.is_cpu and not images.sum().isnan():  # on a GPU, looking would mean waiting
        return images
    means = images.nanmean(dim=(-2, -1), keepdim=True).nan_to_num(0)
    return torch.where(images.isnan(), means, images)


def for_model(images: Tensor, channels: int, bands: Sequence[int] | None = None) -> Tensor:
    """Return images (..., C, H, W) for a model that takes so many channels.

    An RGB model gets gray three times, and of other images the ``bands``, counted from 1, or else the first three.
    """
    count = images.shape[-3]
    if channels == 3 and (count != 3 or bands):
        if not bands:
            bands = (1, min(2, count), min(3, count))
        return images[..., [band - 1 for band in bands], :, :]
    if channels == 1 and count == 3:
        weights = torch.tensor([_GRAY_WEIGHTS], device=images.device)
        gray = torch.tensordot(weights, images.float().movedim(-3, 0), 1).movedim(0, -3)
        return gray.round().byte() if images.dtype == torch.uint8 else gray
    if count != channels:
        raise UserError(
            f"The images have {count} channel(s), but the model takes {channels}. Use a model that was trained on "
            "such images, or an RGB model."
        )
    return images


def bands_note(channels: int, bands: Sequence[int] | None, who: str) -> list[str]:
    """Say that an RGB model gets the first bands, unless the user has named some or the images are gray or RGB."""
    if bands or channels in (1, 3):
        return []
    return [f"{who} takes RGB, and gets the first of the {channels} bands. Name others as --data.rgb_bands '[4,3,2]'."]
