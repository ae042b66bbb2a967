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

_LONGEST_SIDE = 1536
_JPEG_QUALITY = 90


def write_mask(path: Path, labels: Tensor, colors: Mapping[str, int], is_wide: bool) -> None:
    """Write classes (H, W) as a PNG of 8 bits, or of 16 if ``is_wide``, or in the classes' 0xRRGGBB ``colors``."""
    if not colors:
        _write(path, labels.numpy().astype(np.uint16 if is_wide else np.uint8))
        return
    rgb_of_class = np.zeros((2**16, 3), np.uint8)
    for index, color in colors.items():
        rgb_of_class[int(index)] = tuple(color.to_bytes(3, "big"))
    _write(path, rgb_of_class[labels.numpy()])


def write_confidence(path: Path, confidence: Tensor) -> None:
    """Write a confidence (H, W) of 8 bits as a gray PNG."""
    _write(path, confidence.numpy())


def write_overlay(path: Path, image: Tensor, labels: Tensor, classes: Tensor) -> None:
    """Write an image (C, H, W) with its classes (H, W) tinted over it."""
    pixels, step = _shown(image)
    tint = colors_of(labels[::step, ::step].numpy(), classes.numpy())
    _write(path, (255 / 2 * (pixels + tint)).astype(np.uint8))


def write_beside(path: Path, image: Tensor, colors: Tensor) -> None:
    """Write an image (C, H, W), and beside it a map of colors (3, h, w) from 0 to 1."""
    pixels, _ = _shown(image)
    enlarged = F.interpolate(colors[None], pixels.shape[:2], mode="nearest-exact")[0].movedim(0, -1).numpy()
    _write(path, (255 * np.concatenate([pixels, enlarged], axis=1)).astype(np.uint8))


def write_array(path: Path, array: Tensor) -> None:
    """Write a tensor as a NumPy file of float32."""
    with replacing(path) as file:
        np.save(file, array.to(torch.float32).numpy())


def _shown(image: Tensor) -> tuple[np.ndarray, int]:
    """Return RGB pixels (h, w, 3) from 0 to 1, and the step between those that were kept."""
    step = math.ceil(max(image.shape[1:]) / _LONGEST_SIDE)
    rgb = as_float(for_model(image[:, ::step, ::step], 3))
    return rgb.nan_to_num().clamp(0, 1).movedim(0, -1).numpy(), step


def _write(path: Path, pixels: np.ndarray) -> None:
    with replacing(path) as file:
        Image.fromarray(pixels).save(file, "png" if path.suffix == ".png" else "jpeg", quality=_JPEG_QUALITY)
