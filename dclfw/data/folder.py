"""Finding images, masks and splits in a folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from dclfw.data import decode
from dclfw.data.source import ImageSource, Splits
from dclfw.errors import UserError

_VAL_NAMES = ("val", "valid", "validation")
_HOLD_OUT_SHARE = 0.1


class FolderSource(ImageSource):
    """Image files below ``images``, each with a mask at the same place below ``masks`` if that is given."""

    def __init__(self, images: Path, names: Sequence[str], masks: Path | None, ignore_index: int | None) -> None:
        self.images, self.masks, self.ignore_index = images, masks, ignore_index
        self.labelled = masks is not None
        # One array, not a list of strings, whose reference counts would make each worker copy it page by page.
        self._names = np.array([os.fsencode(name) for name in names])
        self._mask_names = np.array([os.fsencode(name) for name in _masks_for(names, images, masks)] if masks else [])

    def __len__(self) -> int:
        return len(self._names)

    def path(self, index: int) -> Path:
        return self.images / os.fsdecode(self._names[index])

    def image(self, index: int) -> Tensor:
        return decode.read_image(self.path(index))

    def labels(self, index: int) -> Tensor:
        assert self.masks is not None
        return decode.read_mask(self.masks / os.fsdecode(self._mask_names[index]), self.path(index), self.ignore_index)


def folder_splits(root: Path, ignore_index: int | None, hold_out: int, seed: int) -> Splits:
    """The training and validation images below ``root``. A ``test`` folder beside ``train`` is never read.

    Without a validation folder, a tenth of the images, and at most ``hold_out``, are held out by ``seed``.
    """
    if not root.is_dir():
        raise UserError(f"The data folder {root} does not exist. Give a folder of images as --data.root.")
    train = split_folders(root, "train")
    val = next(filter(None, (split_folders(root, name) for name in _VAL_NAMES)), None)
    if train is None and val is not None:
        raise UserError(f"{val[0]} has no train folder beside it. Add one, or give the images' own folder as the root.")
    images, masks = train or _images_and_masks(root)
    names = list_images(images)
    if val is not None:
        return Splits(
            FolderSource(images, names, masks, ignore_index),
            FolderSource(val[0], list_images(val[0]), val[1], ignore_index),
        )
    if hold_out and len(names) < 2:
        raise UserError(f"{images} holds one image. It takes at least two: one to train on and one to measure on.")
    count = min(hold_out, max(2, round(_HOLD_OUT_SHARE * len(names))), len(names) - 1)
    held = set(np.random.default_rng(seed).permutation(len(names))[:count].tolist())
    return Splits(
        FolderSource(images, [name for index, name in enumerate(names) if index not in held], masks, ignore_index),
        FolderSource(images, [names[index] for index in sorted(held)], masks, ignore_index),
    )


def split_folders(root: Path, split: str) -> tuple[Path, Path | None] | None:
    """A split's image folder and mask folder: ``images/<split>``, ``<split>/images`` or plain ``<split>``."""
    if (root / "images" / split).is_dir():
        masks = root / "masks" / split
        return root / "images" / split, masks if masks.is_dir() else None
    return _images_and_masks(root / split) if (root / split).is_dir() else None


def list_images(folder: Path) -> list[str]:
    """The image files at any depth, relative to ``folder`` and sorted. Hidden files are left out."""
    names = sorted(_walk(os.fspath(folder), "", frozenset()))
    if not names:
        raise UserError(f"There are no images in {folder}. Looked for {', '.join(sorted(decode.EXTENSIONS))}.")
    return names


def _images_and_masks(folder: Path) -> tuple[Path, Path | None]:
    if (folder / "images").is_dir() and (folder / "masks").is_dir():
        return folder / "images", folder / "masks"
    return folder, None


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a loop of links
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.name[entry.name.rfind(".") :].lower() in decode.EXTENSIONS:
            yield prefix + entry.name


def _masks_for(names: Sequence[str], images: Path, masks: Path) -> list[str]:
    # Lossy formats cannot hold class indices. Sorting lets a PNG win over any other file of its name.
    lossless = [name for name in list_images(masks) if not name.lower().endswith((".jpg", ".jpeg"))]
    by_stem = {name.rpartition(".")[0]: name for name in sorted(lossless, key=lambda name: name.endswith(".png"))}
    stems = [name.rpartition(".")[0] for name in names]
    missing = [(name, stem) for name, stem in zip(names, stems, strict=True) if stem not in by_stem]
    if missing:
        name, stem = missing[0]
        raise UserError(
            f"{len(missing)} image(s) have no mask: {images / name} needs {masks / stem}.png. Add the masks, or keep "
            "the labelled images in a folder of their own and give it as --data.monitor_root."
        )
    return [by_stem[stem] for stem in stems]
