"""From the pixels of a mask file to classes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.geometry import IGNORE
from dclfw.data.files import arrays, decode
from dclfw.data.masks.color_map import ColorMap

WHITE = 255
_MOST_CLASSES = 2**16 - 1
_LEAST_AREA = 0.05
_NOISE = 8  # how far compression moves a flat area's gray level


class StoredMask(NamedTuple):
    """A mask as its file holds it."""

    path: Path
    numbers: np.ndarray
    """(H, W), or (H, W, 3) for a picture in color."""
    palette: np.ndarray | None = None
    """(256, 3), the color of each number, if the file has a palette."""

    @property
    def is_lossy(self) -> bool:
        return self.path.suffix.lower() in decode.JPEG

    def colors(self) -> np.ndarray:
        """Return the picture in RGB."""
        if self.palette is not None:
            return self.palette[self.numbers]
        return self.numbers if self.numbers.ndim == 3 else self.numbers[..., None].repeat(3, axis=-1)

    def used_colors(self) -> dict[int, tuple[int, ...]]:
        """Return the color of each palette entry that a pixel has."""
        used = np.flatnonzero(np.bincount(self.numbers.ravel())) if self.palette is not None else ()
        return {int(number): tuple(self.palette[number].tolist()) for number in used}  # type: ignore[index]


class MaskFormat(NamedTuple):
    """How the pixels of a set's mask files become classes."""

    ignore_index: int | None = WHITE
    colors: ColorMap | None = None
    two_classes: bool = False
    """Whether they are black and white, which are then the classes 0 and 255."""
    by_gray: bool = False
    """Whether a palette's gray levels are the classes, because its entries are numbered anew in each file."""

    def classes(self, mask: StoredMask) -> np.ndarray:
        """Return each pixel's class, with ``IGNORE`` for the unlabelled."""
        if self.colors is not None:
            numbers = self.colors.decode(mask.colors(), mask.path, nearest=mask.is_lossy)
        else:
            numbers = self.gray(mask)
            if self.two_classes and not is_black_and_white(numbers, mask.is_lossy):
                raise UserError(
                    f"{mask.path} has other values than 0 and 255, but the masks that were looked at first have only "
                    "these, and so were taken as two classes. Correct it, or list all classes in a file classes.txt."
                )
            if self.two_classes:
                numbers = np.where(numbers < 0, IGNORE, WHITE * (numbers > WHITE // 2))
            elif mask.is_lossy:
                raise UserError(
                    f"{mask.path} is a JPEG that is not just black and white, and compression has blurred its values, "
                    "so its classes are ambiguous. Save the masks as PNG, or list each class's color or gray level, "
                    "such as `road 128 128 128`, in a file for --data.color_map."
                )
        return np.where((numbers < 0) | (numbers == self.ignore_index), IGNORE, numbers)

    def has_colors(self, mask: StoredMask) -> bool:
        numbers = mask.colors() if self.by_gray else mask.numbers
        return numbers.ndim == 3 and bool((np.ptp(numbers, axis=-1) > _NOISE * mask.is_lossy).any())

    def gray(self, mask: StoredMask) -> np.ndarray:
        """Return the one number that each pixel holds."""
        numbers = mask.colors() if self.by_gray else mask.numbers
        if self.has_colors(mask):
            raise UserError(
                f"{mask.path} is a color picture. Say which color is which class with --data.color_map FILE, "
                "or save class indices as a gray or palette PNG."
            )
        return (numbers[..., 0] if numbers.ndim == 3 else numbers).astype(np.int64)


def read_mask(
    path: Path, image_path: Path, ignore_index: int | None = WHITE, mask_format: MaskFormat | None = None
) -> Tensor:
    """Return the classes (H, W) of an image. A mask is drawn on the upright image."""
    mask = read_stored(path)
    classes = (mask_format or MaskFormat(ignore_index, by_gray=is_gray_gif(mask))).classes(mask)
    width, height = decode.upright_size(image_path)
    if classes.shape != (height, width):
        raise UserError(
            f"{path} is {classes.shape[1]} x {classes.shape[0]}, but its image {image_path} is {width} x {height}. "
            "A mask must have the size of its image."
        )
    if classes.max() >= _MOST_CLASSES:
        raise UserError(
            f"{path} has the label {classes.max()}, and classes must be below {_MOST_CLASSES}. If it marks unlabelled "
            f"pixels, give --data.ignore_index {classes.max()}."
        )
    return torch.from_numpy(classes)


def read_stored(path: Path) -> StoredMask:
    """Read a mask file. NaN, and the largest number of a type that is wider than 8 bits, become -1."""
    with decode.blaming(path):
        is_array = arrays.is_array(path)
    if is_array:
        raster = decode.read_raster(path)
        numbers, palette, nodata = np.moveaxis(raster.numbers, 0, -1), None, raster.nodata
    else:
        with decode.opened(path) as file:
            picture = decode.upright(file)
            numbers, palette, nodata = np.atleast_3d(np.array(picture)), None, None
            if picture.mode in ("P", "PA"):
                palette = np.array([*(picture.getpalette() or ()), *[0] * 768][:768], np.uint8).reshape(256, 3)
    if numbers.shape[-1] in (2, 4):  # a brush may have left its strokes in the alpha channel alone
        is_in_alpha = not numbers[..., -1].all() and not np.ptp(numbers[..., :-1], axis=(0, 1)).any()
        numbers = numbers[..., -1:] if is_in_alpha else numbers[..., :-1]
    if numbers.dtype == np.uint16 and np.isin(numbers, (0, _MOST_CLASSES)).all():
        numbers = (numbers >> 8).astype(np.uint8)  # black and white
    if nodata and nodata != WHITE:  # GDAL's tools often declare 0, which is a class all the same
        numbers = np.where(numbers == nodata, -1.0, numbers)
    if numbers.shape[-1] not in (1, 3):
        raise UserError(f"{path} has {numbers.shape[-1]} channels. Save a mask as one channel of class indices.")
    if numbers.dtype.kind == "f":
        numbers = np.where(np.abs(numbers) < 1e30, numbers, -1)
        if (numbers % 1)[numbers > 0].any():
            raise UserError(f"{path} holds fractions, and not whole class indices. Round or threshold it.")
    if numbers.dtype.kind in "ui" and numbers.itemsize > 1:
        numbers = np.where(numbers == np.iinfo(numbers.dtype).max, -1, numbers.astype(np.int64))
    numbers = numbers.astype(np.uint8 if numbers.itemsize == 1 and numbers.dtype.kind != "i" else np.int64, copy=False)
    return StoredMask(path, numbers[..., 0] if numbers.shape[-1] == 1 else numbers, palette)


def is_black_and_white(gray: np.ndarray, is_lossy: bool) -> bool:
    """Tell whether all is 0 or 255, apart from compression's noise and from edges that resizing has smoothed."""
    between = (gray > _NOISE * is_lossy) & (gray < WHITE - _NOISE * is_lossy)
    if gray.max() > WHITE:
        return False
    gray = gray.clip(0)
    # A class fills areas with one level. An edge has many levels, and is thin.
    flat = (gray[1:, 1:] == gray[:-1, 1:]) & (gray[1:, 1:] == gray[1:, :-1])
    areas = np.bincount(gray[1:, 1:][flat].astype(int), minlength=WHITE + 1) > _LEAST_AREA * gray.size
    if is_lossy and areas[: WHITE // 2].sum() > 1:
        return False
    is_thin = (flat & between[1:, 1:]).sum() < 0.2 * between.sum() and between.mean() < 0.3
    is_edge = is_thin and (is_lossy or (len(np.unique(gray[between])) > 2 * _NOISE and gray.max() > WHITE // 2))
    return bool(is_edge or not between.any())


def is_gray_gif(mask: StoredMask) -> bool:
    """A GIF of gray levels numbers the levels that it uses, so its indices mean nothing."""
    return mask.path.suffix.lower() == ".gif" and all(len(set(color)) == 1 for color in mask.used_colors().values())
