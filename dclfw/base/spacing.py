"""Choosing a few of many items."""

from collections.abc import Sequence


def evenly_spaced(length: int, most: int) -> Sequence[int]:
    """Return at most ``most`` indices that span ``range(length)``, so that all sorted classes or frames are met."""
    count = min(length, most)
    return [position * length // count for position in range(count)]
