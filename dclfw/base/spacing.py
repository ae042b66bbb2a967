"""Choosing a few of many items."""

from collections.abc import Sequence


def evenly_spaced(length: int, most: int) -> Sequence[int]:
    """At most ``most`` indices that span ``range(length)``, so that sorted classes and video frames are all met."""
    count = min(length, most)
    return [position * length // count for position in range(count)]
