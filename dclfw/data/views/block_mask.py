"""Masks made of rectangles (BEiT's scheme, as iBOT uses it)."""

import math

import numpy as np

from dclfw.base.errors import check_range
from dclfw.core.component import Component

_ATTEMPTS = 10  # to place one block
_SMALLEST_ASPECT = 0.3  # of a block's height to its width. The largest is its inverse.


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
        self.patch = patch
        self.probability = probability
        self.ratio = ratio

    def draw(self, rng: np.random.Generator, height: int, width: int) -> np.ndarray:
        """Return a mask (rows, cols) for a view of this many pixels, True where a patch is hidden."""
        mask = np.zeros((height // self.patch, width // self.patch), dtype=bool)
        if rng.random() >= self.probability:
            return mask
        wanted = int(mask.size * rng.uniform(*self.ratio))
        while mask.sum() < wanted:
            if not _add_block(rng, mask, wanted - int(mask.sum())):
                break
        return mask


def _add_block(rng: np.random.Generator, mask: np.ndarray, most: int) -> bool:
    """Hide a random rectangle that has at ``most`` so many new patches, and tell whether one was found."""
    rows, cols = mask.shape
    smallest = (min(rows, cols) // 3) ** 2
    for _ in range(_ATTEMPTS):
        area = smallest + rng.random() * (most - smallest)
        aspect = math.exp(rng.uniform(math.log(_SMALLEST_ASPECT), -math.log(_SMALLEST_ASPECT)))
        height = round(math.sqrt(area * aspect))
        width = round(math.sqrt(area / aspect))
        if height > rows or width > cols:
            continue
        top = rng.integers(rows - height + 1)
        left = rng.integers(cols - width + 1)
        block = mask[top : top + height, left : left + width]
        if 0 < (~block).sum() <= most:
            block[:] = True
            return True
    return False
