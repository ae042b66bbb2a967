"""Masks as TIFFs: in their image's place on the earth, of any size, or as a stack."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import tifffile

from dclfw.base.files import replacing
from dclfw.data.files import decode, parts
from dclfw.data.files.georeference import place_of
from dclfw.data.files.parts import Box
from dclfw.data.files.raster import stored_box, turned

_TILE = 256
_ORIENTATION = 274
_NODATA = 42113
_UNDOING_ORIENTATION = {6: 8, 8: 6}  # each of the others undoes itself
_IN_TIME_OR_DEPTH = re.compile(r"(?:t(\d+))?_?(?:z(\d+))?")


def write_like(path: Path, image: Path, pixels_in: Callable[[Box], np.ndarray], nodata: int | None) -> None:
    """Write a tiled TIFF with the size and the place of an image.

    Args:
        path: The file.
        image: The image's path.
        pixels_in: Gives the numbers (h, w), or the colors (h, w, 3), in a box of the upright image.
        nodata: The number that marks pixels without data.
    """
    file = parts.file_of(image)
    tags = place_of(file)
    # A place is that of the pixels as they are stored.
    orientation = decode.header_of(file).orientation if tags else 1
    undoing = _UNDOING_ORIENTATION.get(orientation, orientation)
    width, height = decode.upright_size(image)[:: -1 if orientation > 4 else 1]
    if orientation > 1:
        tags.append((_ORIENTATION, 3, 1, orientation, True))
    if nodata is not None:
        tags.append((_NODATA, 2, 0, str(nodata), True))

    def tiles() -> Iterator[np.ndarray]:
        for top, left in product(range(0, height, _TILE), range(0, width, _TILE)):
            box = Box(slice(top, min(height, top + _TILE)), slice(left, min(width, left + _TILE)))
            pixels = np.atleast_3d(pixels_in(stored_box(box, (width, height), undoing)))
            yield np.moveaxis(turned(np.moveaxis(pixels, -1, 0), undoing), 0, -1)

    first = pixels_in(Box(slice(0, 1), slice(0, 1)))
    with replacing(path) as target:
        tifffile.imwrite(
            target,
            tiles(),
            shape=(height, width, *first.shape[2:]),
            dtype=first.dtype,
            bigtiff=height * width * first.nbytes > 2**31,
            photometric="rgb" if first.ndim == 3 else "minisblack",
            tile=(_TILE, _TILE),
            compression="zlib",
            maxworkers=1,
            metadata=None,
            extratags=tags,
        )


def write_stack(path: Path, planes: Sequence[str], masks: Sequence[Path]) -> None:
    """Write the masks of a stack's ``planes`` as one TIFF, with the stack's axes of time and depth."""

    def read(mask: Path) -> np.ndarray:
        numbers = decode.read_own_numbers(mask).numbers
        return numbers[0] if len(numbers) == 1 else np.moveaxis(numbers, 0, -1)

    axes = {"I": len(planes)}
    matches = [match for plane in planes if (match := _IN_TIME_OR_DEPTH.fullmatch(plane))]
    if len(matches) == len(planes):
        lengths = {axis: len({match[group] for match in matches}) for group, axis in enumerate("TZ", 1)}
        if lengths["T"] * lengths["Z"] == len(planes):
            axes = {axis: length for axis, length in lengths.items() if length > 1}
            masks = [mask for _, mask in sorted(zip(planes, masks, strict=True))]
    first = read(masks[0])
    with replacing(path) as target:
        tifffile.imwrite(
            target,
            map(read, masks),
            shape=(*axes.values(), *first.shape),
            dtype=first.dtype,
            imagej="I" not in axes,
            photometric="rgb" if first.ndim == 3 else "minisblack",
            compression="zlib",
            metadata={"axes": "".join(axes) + "YXS"[: first.ndim]},
        )
