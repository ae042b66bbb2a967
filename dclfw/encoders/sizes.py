"""Which sizes of images a network takes, found by trying them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

_HIDDEN_STRIDES = (8, 16, 32, 64, 128)  # those of branches whose maps a network does not give


class Sizes(NamedTuple):
    """The sizes that a network is known to take."""

    own: tuple[int, int]
    """The (height, width) that it was built for."""
    multiple: int = 1
    """What the sides of other images must be multiples of, or 0 if it takes no others."""

    @classmethod
    def by_trial(
        cls, takes: Callable[[int, int], bool], own: tuple[int, int], strides: Sequence[int], least_side: int
    ) -> "Sizes":
        """Find the least multiple that ``takes`` a height and a width of, both ``least_side`` or a little more."""
        for multiple in sorted({1, *strides, *_HIDDEN_STRIDES, own[0]}):
            odd = 2 * math.ceil((least_side / multiple - 1) / 2) + 1  # so that the height fits no larger stride
            more_cells = max(1, max(strides) // multiple)
            if takes(odd * multiple, (odd + more_cells) * multiple):
                return cls(own, multiple)
        return cls(own, 0)

    def nearest(self, size: Sequence[int]) -> tuple[int, int]:
        """Return the (height, width) that the network takes and that is nearest to ``size``."""
        if not self.multiple or tuple(size) == self.own:
            return self.own
        height, width = (self.multiple * max(1, round(side / self.multiple)) for side in size)
        return height, width

    def __str__(self) -> str:
        if not self.multiple:
            return f"only {self.own[0]} x {self.own[1]}"
        return "any size" if self.multiple == 1 else f"multiples of {self.multiple}"
