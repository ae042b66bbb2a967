"""A value range in the terms of libraries that only subtract a mean and divide by a std."""

from collections.abc import Sequence
from typing import NamedTuple

from dclfw.core.pixel_values import Values

_DIGITS = 9  # as many as tell all float32 numbers apart


class OwnNumbers(NamedTuple):
    """How the files' own numbers are clipped and standardized. Each field has a value for each channel."""

    low: list[float]
    high: list[float]
    mean: list[float]
    std: list[float]

    @classmethod
    def of(cls, values: Values | None, mean: Sequence[float], std: Sequence[float]) -> "OwnNumbers | None":
        """Fold a range into the mean and std of pixels from 0 to 1. Return None for a model of 8-bit images."""
        if values is None or (values.range is None and values.white == 1):
            return None
        pairs = values.range or ((0.0, values.white),)
        if len(pairs) == 1:
            pairs *= len(mean)
        return cls(
            [low for low, _ in pairs],
            [high for _, high in pairs],
            [_short(low + own * (high - low)) for own, (low, high) in zip(mean, pairs, strict=True)],
            [_short(own * (high - low)) for own, (low, high) in zip(std, pairs, strict=True)],
        )

    def code(self) -> str:
        """Return the line of Python that turns a tensor ``numbers`` (N, C, H, W) into the network's input."""
        return (
            f"low, high, mean, std = torch.tensor({list(self)})[..., None, None]; "
            "images = (numbers.float().clamp(low, high) - mean) / std"
        )


def _short(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
