"""Textured pictures, and the frames, tiles and copies that can be made of them."""

from pathlib import Path

import numpy as np
from PIL import Image


def scene(seed, width=96, height=72):
    """A picture with detail at every scale, like a photograph."""
    rng = np.random.default_rng(seed)
    total = np.zeros((height, width, 3))
    for cell in (48, 16, 6, 3):
        coarse = rng.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8)
        total += np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)) * cell**0.5
    return (total / sum(cell**0.5 for cell in (48, 16, 6, 3))).astype(np.uint8)


def frames(seed, count, step=14):
    """A pan over one scene."""
    wide = scene(seed, 64 + step * count, 48)
    return [wide[:, step * number : step * number + 64] for number in range(count)]


def tiles(seed, side, stride=48):
    """Squares of 48 pixels, by their row and column."""
    whole = scene(seed, 48 + stride * side, 48 + stride * side)
    return {(r, c): whole[r * stride :, c * stride :][:48, :48] for r, c in np.ndindex(side, side)}


def save_all(root, pictures):
    for name, pixels in pictures.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.ascontiguousarray(pixels)).save(Path(root, name), compress_level=0)
