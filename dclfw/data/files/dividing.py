"""Which images a set's files hold: each plane of a stack is one, and so is each window of a large raster."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.data.files import decode, formats, parts
from dclfw.data.files.listing import WORTH_KEEPING
from dclfw.data.files.listing_cache import cached
from dclfw.data.files.parts import Part
from dclfw.storage.cache import Arrays, digest

Pages = Literal["channels", "images"]
"""What the pages of a file are that does not say so."""

WINDOW = 256
"""The side of a large raster's windows, unless the user gives another."""

_BOTH_FLAGS = "Give --data.pages channels or --data.pages images."


class Dividing(NamedTuple):
    """What is known of a set's files, besides what they say themselves."""

    pages: Pages | None = None
    window: int | None = None
    """The side of the windows into which every larger image is cut. By default, only large rasters are cut."""
    channels: int | None = None
    """How many channels the images are expected to have."""
    cuts_windows: bool = True


class Divided(NamedTuple):
    """The images of some files."""

    names: list[str]
    """Their paths, from the files' folder."""
    files: np.ndarray
    """For each, the index of its file."""
    pages: Pages | None
    """What the pages of the files that do not say so are taken for."""
    notes: list[str]


def divided(
    folder: Path, names: list[str], dividing: Dividing, mask_of: Callable[[int], Path | None] = lambda index: None
) -> Divided:
    """Return the images in some files of a folder. ``mask_of`` gives the mask of a file by its index."""
    bands, is_bare, has_parts = _survey(folder, names, dividing.window)
    bare = np.flatnonzero(is_bare)
    pages = dividing.pages
    notes = []
    if len(bare):
        example = folder / names[bare[0]]
        masked = next(((folder / names[index], mask) for index in bare.tolist() if (mask := mask_of(index))), None)
        known = {dividing.channels, *bands[~is_bare].tolist()}
        pages = pages or _pages_by_evidence(example, set(bands[bare].tolist()), known, masked)
        notes.append(f"{example} does not say what its pages are. They are taken as {pages} (--data.pages).")
        has_parts[bare] |= pages == "images"
    if not has_parts.any():
        return Divided(names, np.arange(len(names)), pages, notes)
    found = {index: _parts_of(folder / names[index], dividing, pages) for index in np.flatnonzero(has_parts).tolist()}
    each = [found.get(index, [Part()]) for index in range(len(names))]
    return Divided(
        [part.of(Path(name)).as_posix() for name, own in zip(names, each, strict=True) for part in own],
        np.repeat(np.arange(len(names)), list(map(len, each))),
        pages,
        [*notes, *_notes({folder / names[index]: own for index, own in found.items()})],
    )


def followed(file: Path, image: Path) -> Path:
    """Return the path of what a mask or a map has for an image: the same plane, and the same area."""
    image_file, part = parts.split(image)
    if not part.plane and not formats.is_tiff(file.name):
        return part.of(file)
    own = decode.header_of(file)
    planes = [""]
    if part.plane:
        header = decode.header_of(image_file)
        planes = list(header.planes if part.plane in header.planes else header.pages)
    for choices in (own.planes, own.pages):
        if len(choices) == len(planes):
            plane = part.plane if choices.keys() == set(planes) else list(choices)[planes.index(part.plane)]
            return Part(plane, part.cell).of(file)
    raise UserError(
        f"{file} has {len(own.pages if own.is_bare else own.planes)} plane(s), but {image_file} has {len(planes)}. "
        "It needs one for each plane of its image."
    )


def stored_bytes(path: Path) -> int:
    """Return about how much of its file an image takes."""
    file, part = parts.split(path)
    count = 1 if part.cell is None else part.cell.rows * part.cell.cols
    if part.plane:
        header = decode.header_of(file)
        count *= len(header.planes if part.plane in header.planes else header.pages)
    return math.ceil(file.stat().st_size / count)


def windows_of(path: Path, side: int = WINDOW) -> list[Path]:
    """Return the windows of a large image, or else the image itself."""
    if not decode.is_large(path):
        return [path]
    file, part = parts.split(path)
    return [Part(part.plane, cell).of(file) for cell in parts.cells_of(*decode.upright_size(path), side)]


def _survey(folder: Path, names: list[str], window: int | None) -> tuple[np.ndarray, ...]:
    """Return for each file its bands, whether those may be images, and whether it has several parts anyway."""
    joined = "\0".join([*names, ""])
    lowercase = joined.lower()
    if window is None and not any(f"{ending}\0" in lowercase for ending in (*formats.TIFF, *formats.ARRAYS)):
        return np.ones(len(names), int), np.zeros(len(names), bool), np.zeros(len(names), bool)

    def read() -> tuple[Arrays, list[str]]:
        progress = tqdm(names, "Reading headers", unit="file", delay=2, leave=False)
        rows = np.array([_facts(folder / name, window) for name in progress])
        watched = {str((folder / name).absolute().parent) for name in names} if len(names) >= WORTH_KEEPING else ()
        return {"rows": rows}, sorted(watched)

    rows = cached(f"headers {folder.absolute()} {window} {digest([joined])}", read)["rows"]
    return rows[:, 0], rows[:, 1].astype(bool), rows[:, 2].astype(bool)


def _facts(file: Path, window: int | None) -> tuple[int, bool, bool]:
    if window is not None or formats.may_have_parts(file.name):
        with suppress(UnreadableImageError):  # the loader skips the file, and says so
            header = decode.header_of(file)
            return header.bands, header.is_bare, _parts_of(file, Dividing(window=window), "channels") != [Part()]
    return 1, False, False


def _parts_of(file: Path, dividing: Dividing, pages: Pages | None) -> list[Part]:
    header = decode.header_of(file)
    planes = header.planes
    if header.is_bare and pages == "images":
        planes, header = header.pages, header._replace(bands=1)
    found = []
    for plane, size in planes.items():
        is_cut = dividing.window is not None or decode.needs_windows(header, size)
        cells = []
        if is_cut and dividing.cuts_windows and math.prod(size) <= decode.MAX_RASTER_PIXELS:
            cells = parts.cells_of(*size, dividing.window or WINDOW)
        found += [Part(plane, cell) for cell in cells] if len(cells) > 1 else [Part(plane)]
    return found


def _pages_by_evidence(
    example: Path, counts: set[int], channels: set[int | None], masked: tuple[Path, Path] | None
) -> Pages:
    """Tell what the pages are, where only one reading is possible.

    ``channels`` has the numbers of channels that images are known to have, and ``masked`` is a file with its mask.
    """
    if len(counts) == 1 and counts <= channels:
        return "channels"
    if masked is not None and (pages := _pages_by_mask(*masked)):
        return pages
    if len(counts) > 1:
        return "images"
    if not formats.is_tiff(example.name):  # an array has no pages, and its first axis is documented as channels
        return "channels"
    raise UserError(
        f"{example} has {len(decode.header_of(example).pages)} pages, and does not say whether they are the channels "
        f"of one image, or images of their own such as the planes of a stack. {_BOTH_FLAGS}"
    )


def _pages_by_mask(image: Path, mask: Path) -> Pages | None:
    count = len(decode.header_of(image).pages)
    if not formats.may_have_parts(mask.name):
        return "channels"
    header = decode.header_of(mask)
    if len(header.planes) == count:
        return "images"
    if len(header.pages) != count:
        return "channels"
    numbers = decode.read_sample(mask).numbers
    may_have_a_page_per_class = (np.count_nonzero(numbers, axis=0) == 1).all()
    return None if may_have_a_page_per_class else "images"


def _notes(parts_by_file: dict[Path, Sequence[Part]]) -> Iterator[str]:
    stacks = {file: len({part.plane for part in own}) for file, own in parts_by_file.items() if own and own[0].plane}
    if stacks:
        file, count = next(iter(stacks.items()))
        yield f"Each plane of a stack is an image: {file} has {count}, and {len(stacks)} file(s) are stacks."
    cut = {file: own[0].cell for file, own in parts_by_file.items() if own and own[0].cell}
    if cut:
        file, cell = next(iter(cut.items()))
        yield (
            f"Each window of a large image is an image: {file} has {cell.cols} x {cell.rows}, and {len(cut)} file(s) "
            "are cut so. --data.window gives their side."
        )
    if empty := [file for file, own in parts_by_file.items() if not own]:
        yield f"{len(empty)} file(s), such as {empty[0]}, hold further channels of the images in other files."
