"""Other images that second views are taken from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dclfw.base import distributed
from dclfw.base.errors import UserError, check_range, log
from dclfw.core.component import Component
from dclfw.data.discovery.sorting import SortedFiles
from dclfw.data.files import parts
from dclfw.data.files.dividing import followed
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.layouts.companions import Companions
from dclfw.data.masks.pictures import PictureMasks
from dclfw.data.masks.source import MaskedSource, MaskFiles, MaskOptions
from dclfw.data.source import ImageSource, name_of

_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)


class Partners:
    """The partners of one source's images.

    Args:
        table: (images, choices): the indices that each image draws its partner from, and -1 for no choice.
        registered: Whether a partner shows the same place as its image, pixel for pixel.
        source: The partners, if they are not among the images themselves.
    """

    def __init__(self, table: np.ndarray, registered: bool = False, source: ImageSource | None = None) -> None:
        self.table = table
        self.registered = registered
        self.source = source

    def pick(self, rng: np.random.Generator, source: ImageSource, index: int) -> tuple[ImageSource, int]:
        """Draw an image's partner, and return its source and its index there."""
        choices = self.table[index]
        partner = int(rng.choice(choices[choices >= 0]))
        if self.source is None:
            return source, partner
        return self.source, partner


class Partner(Component):
    """Gives each image's second view from another image. A subclass implements :meth:`among`."""

    rgb_bands: Sequence[int] | None = None
    """The bands, counted from 1, that an RGB model gets. The datamodule sets them."""
    work_device = torch.device("cpu")
    """Where a partner that needs a model runs it. The datamodule sets it."""

    def among(self, source: ImageSource) -> Partners:
        """Find the partners of a source's images."""
        raise NotImplementedError

    def locate(self, root: Path, masks: MaskOptions) -> list[Companions]:
        """Learn the images' folder and how their masks are read. Return the partner's files, which are no images."""
        return []


class NearbyFrame(Partner):
    """Take the second view from a nearby frame. Files of one folder whose names differ in their last number are a clip.

    Args:
        gap: How many frames the second view may be before or after the first.
        still: Whether the camera stands still, so that all frames share their coordinates.
    """

    def __init__(self, gap: int = 2, still: bool = False) -> None:
        check_range("NearbyFrame's gap", gap, 1, 1000)
        self.gap = gap
        self.still = still

    def among(self, source: ImageSource) -> Partners:
        if not isinstance(source, FileSource):
            raise UserError("NearbyFrame finds an image's clip by its file's name, so it needs a folder of images.")
        table = np.empty((len(source), 2 * self.gap), np.int32)
        lone_frames = []
        for frames in _clips(source):
            if len(frames) > 1:
                table[frames] = self._neighbors(frames)
            else:
                table[frames] = frames[0]
                lone_frames.append(frames[0])
        if len(lone_frames) == len(source) > 1:
            raise UserError(
                f"NearbyFrame finds no clip among {len(source)} images such as {name_of(source, 0)}. A clip's frames "
                "are in one folder, and their names differ only in their last number. Rename them, or give "
                "--data.partner null."
            )
        if lone_frames and distributed.rank() == 0:
            log.warning(
                "%d of %d images, such as %s, are alone in their clip, and so are their own partners. A clip's frames "
                "are in one folder, and their names differ only in their last number.",
                len(lone_frames),
                len(source),
                name_of(source, lone_frames[0]),
            )
        return Partners(table, self.still)

    def _neighbors(self, frames: list[int]) -> np.ndarray:
        """Return the frames (frames, 2 * gap) before and after each frame of a clip, with -1 beyond its ends."""
        padded = np.pad(frames, self.gap, constant_values=-1)
        offsets = [offset for offset in range(-self.gap, self.gap + 1) if offset != 0]
        return padded[self.gap + np.arange(len(frames))[:, None] + offsets]


def _clips(source: FileSource) -> list[list[int]]:
    """Return the indices of each clip's frames, in the order of the frames' numbers."""
    numbered = defaultdict(list)
    for index in range(len(source)):
        path = source.path(index)
        match = _LAST_NUMBER.fullmatch(path.stem)
        start, number, end = match.groups() if match else (path.stem, "0", "")
        numbered[path.parent, start.casefold(), end.casefold()].append((int(number), index))
    return [[index for _, index in sorted(frames)] for frames in numbered.values()]


def _part_for(file: Path, image: Path) -> Path:
    return followed(file, image) if parts.is_part(image) else file


class Registered(Partner):
    """Take the second view from another picture of the same place, such as that of another date or sensor.

    Args:
        images: A folder or a pattern with a picture of each image's name, of the same channels and value range.
        masks: A folder or a pattern with those pictures' masks. By default, any masks among ``images`` are used, or
            else each picture gets its image's mask.
    """

    _mask_files: Companions | None

    def __init__(self, images: str, masks: str | None = None) -> None:
        self.images = images
        self.masks = masks
        self.locate(Path(), MaskOptions())

    def locate(self, root: Path, masks: MaskOptions) -> list[Companions]:
        self._mask_options = masks
        self._files = Companions(self.images, root, "--data.partner.images")
        self._mask_files = None
        if self.masks is None:
            return [self._files]
        self._mask_files = Companions(self.masks, root, "--data.partner.masks")
        return [self._files, self._mask_files]

    def among(self, source: ImageSource) -> Partners:
        found_masks = self._masks_among_pictures()
        files = self._files.of(source, sorted(set(self._files.files) - set(found_masks.values())))
        assert isinstance(source, FileSource), "or else its pictures could not have been found"
        pictures = Paths(_part_for(files[index], source.path(index)) for index in range(len(files)))
        partners = FileSource(pictures)
        if source.labelled and self._mask_files is not None:
            partners = self._masked(source, pictures, self._mask_files.of(source))
        elif source.labelled and found_masks:
            masks = Paths(found_masks.get(str(files[index]), "") for index in range(len(files)))
            partners = self._masked(source, pictures, masks)
        partners.reading = source.reading
        return Partners(np.arange(len(source))[:, None], registered=True, source=partners)

    def _masks_among_pictures(self) -> dict[str, str]:
        """Return each picture's mask, if the pictures' folder has masks and the user has named no others."""
        if self._mask_files is not None:
            return {}
        return {
            str(folder / image): str(folder / mask)
            for folder in self._files.folders
            for image, mask in SortedFiles(folder, {}, self._mask_options._replace(kind="classes")).masks.items()
        }

    def _masked(self, source: FileSource, pictures: Paths, masks: Paths) -> MaskedSource:
        """Return the pictures with their masks, which are read like the masks of ``source``."""
        has_mask = masks.present()
        if not has_mask.all():
            raise UserError(f"{pictures[int(has_mask.argmin())]} has no mask, although other partners have one.")
        mask_set = source.mask_set()
        if not isinstance(mask_set, PictureMasks):
            mask_set = PictureMasks(MaskFiles(masks[0].parent, pictures, masks), self._mask_options)
        return MaskedSource(pictures, masks, mask_set)
