"""The files that ``predict`` and ``embed`` write for one image: a mask or an array, and pictures to look at."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from dclfw.base.files import replacing
from dclfw.core.pixel_values import for_model
from dclfw.data.source import as_float
from dclfw.pictures.classes import colors_of

LONGEST_SIDE = 1536
_JPEG_QUALITY = 90


def color_table(colors: Mapping[str, int]) -> np.ndarray | None:
    """Return the RGB (2^16, 3) of each class, given the classes' 0xRRGGBB, or None for masks without colors."""
    if not colors:
        return None
    table = np.zeros((2**16, 3), np.uint8)
    for index, color in colors.items():
        table[int(index)] = tuple(color.to_bytes(3, "big"))
    return table


def write_overlay(path: Path, image: Tensor, labels: Tensor, classes: Tensor) -> None:
    """Write an image (C, H, W) with its classes (H, W) tinted over it. Pixels without data are black."""
    pixels, step = _shown(image)
    tint = colors_of(labels[::step, ::step].numpy(), classes.numpy())
    tint = np.where(image[0, ::step, ::step, None].isnan().numpy(), 0, tint)
    write_picture(path, (255 / 2 * (pixels + tint)).astype(np.uint8))


def write_beside(path: Path, image: Tensor, colors: Tensor) -> None:
    """Write an image (C, H, W), and beside it a map of colors (3, h, w) from 0 to 1."""
    pixels, _ = _shown(image)
    enlarged = F.interpolate(colors[None], pixels.shape[:2], mode="nearest-exact")[0].movedim(0, -1).numpy()
    write_picture(path, (255 * np.concatenate([pixels, enlarged], axis=1)).astype(np.uint8))


def write_array(path: Path, array: Tensor) -> None:
    """Write a tensor as a NumPy file of float32."""
    with replacing(path) as file:
        np.save(file, array.to(torch.float32).numpy())


def _shown(image: Tensor) -> tuple[np.ndarray, int]:
    """Return RGB pixels (h, w, 3) from 0 to 1, and the step between those that were kept."""
    step = math.ceil(max(image.shape[1:]) / LONGEST_SIDE)
    rgb = as_float(for_model(image[:, ::step, ::step], 3))
    return rgb.nan_to_num().clamp(0, 1).movedim(0, -1).numpy(), step


def write_picture(path: Path, pixels: np.ndarray) -> None:
    """Write pixels (H, W) or (H, W, 3) as a PNG, or else as a JPEG."""
    with replacing(path) as file:
        Image.fromarray(pixels).save(file, "png" if path.suffix == ".png" else "jpeg", quality=_JPEG_QUALITY)
