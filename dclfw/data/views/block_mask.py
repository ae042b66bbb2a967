"""Masks made of rectangles (BEiT's scheme, as iBOT uses it)."""

import math

import numpy as np

from dclfw.base.errors import check_range
from dclfw.core.component import Component

_ATTEMPTS = 10
_ASPECT = 0.3


class BlockMask(Component):
    """Hides rectangles of a view's patches from the student.

    Args:
        patch: A patch's side in pixels.
        probability: The chance that a view is masked at all.
        ratio: The range of the share of patches to hide.
    """

    def __init__(self, patch: int = 16, probability: float = 0.5, ratio: tuple[float, float] = (0.1, 0.5)) -> None:
        check_range("A mask's patch", patch, 1)
        check_range("A mask's probability", probability, 0, 1)
        check_range("A mask's largest ratio", ratio[1], 0, 1)
        check_range("A mask's smallest ratio", ratio[0], 0, ratio[1])
        self.patch, self.probability, self.ratio = patch, probability, ratio

    def draw(self, rng: np.random.Generator, height: int, width: int) -> np.ndarray:
        """(rows, cols), True where a view of this many pixels is hidden."""
        mask = np.zeros((height // self.patch, width // self.patch), dtype=bool)
        budget = int(mask.size * rng.uniform(*self.ratio)) if rng.random() < self.probability else 0
        while (left := budget - int(mask.sum())) > 0 and self._add_block(rng, mask, left):
            pass
        return mask

    def _add_block(self, rng: np.random.Generator, mask: np.ndarray, left: int) -> bool:
        rows, cols = mask.shape
        smallest = (min(rows, cols) // 3) ** 2
        for _ in range(_ATTEMPTS):
            area = smallest + rng.random() * (left - smallest)
            aspect = math.exp(rng.uniform(math.log(_ASPECT), -math.log(_ASPECT)))
            down, across = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if down <= rows and across <= cols:
                top, start = rng.integers(rows - down + 1), rng.integers(cols - across + 1)
                block = mask[top : top + down, start : start + across]
                if 0 < (~block).sum() <= left:
                    block[:] = True
                    return True
        return False
