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
from dclfw.data.files.source import FileSource, Paths
from dclfw.data.layouts.companions import Companions
from dclfw.data.masks.source import MaskedSource, MaskOptions, MaskSet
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
        self.table, self.registered, self.source = table, registered, source

    def pick(self, rng: np.random.Generator, source: ImageSource, index: int) -> tuple[ImageSource, int]:
        """Draw an image's partner, and return its source and its index there."""
        choices = self.table[index]
        return source if self.source is None else self.source, int(rng.choice(choices[choices >= 0]))


class Partner(Component):
    """Gives each image's second view from another image. A subclass implements :meth:`among`."""

    rgb_bands: Sequence[int] | None = None
    """The bands, counted from 1, that an RGB model gets. The datamodule sets them."""
    device = torch.device("cpu")
    """Where a partner that needs a model runs it. The datamodule sets it."""

    def among(self, source: ImageSource) -> Partners:
        """Find the partners of a source's images."""
        raise NotImplementedError

    def locate(self, root: Path, masks: MaskOptions) -> list[Companions]:
        """Learn the images' folder and how their masks are read. Return any files there that are not to be images."""
        return []


class NearbyFrame(Partner):
    """Take the second view from a nearby frame. Files of one folder whose names differ in their last number are a clip.

    Args:
        gap: The most frames that it is before or after the first view's.
        still: Whether the camera stands still, so that all frames share their coordinates.
    """

    def __init__(self, gap: int = 2, still: bool = False) -> None:
        check_range("NearbyFrame's gap", gap, 1, 1000)
        self.gap, self.still = gap, still

    def among(self, source: ImageSource) -> Partners:
        if not isinstance(source, FileSource):
            raise UserError("NearbyFrame finds an image's clip by its file's name, so it needs a folder of images.")
        clips = defaultdict(list)
        for index in range(len(source)):
            path = source.path(index)
            start, number, end = match.groups() if (match := _LAST_NUMBER.fullmatch(path.stem)) else (path.stem, 0, "")
            clips[path.parent, start.casefold(), end.casefold()].append((int(number), index))
        table, offsets = np.empty((len(source), 2 * self.gap), np.int32), np.r_[-self.gap : 0, 1 : self.gap + 1]
        for clip in clips.values():
            frames = np.array([index for _, index in sorted(clip)])
            padded = np.pad(frames, self.gap, constant_values=-1)
            table[frames] = padded[self.gap + np.arange(len(frames))[:, None] + offsets] if len(clip) > 1 else frames
        lone = [clip[0][1] for clip in clips.values() if len(clip) == 1]
        if lone and not distributed.rank():
            log.warning(
                "%d of %d images, such as %s, are alone in their clip, and so are their own partners. A clip's frames "
                "are in one folder, and their names differ only in their last number.",
                *(len(lone), len(source), name_of(source, lone[0])),
            )
        return Partners(table, self.still)


class Registered(Partner):
    """Take the second view from another picture of the same place, such as that of another date or sensor.

    Args:
        images: A folder or a pattern with a picture of each image's name. It has the same channels and value range.
        masks: The same for their masks. By default those among ``images`` count, or else the first images' masks.
    """

    def __init__(self, images: str, masks: str | None = None) -> None:
        self.images, self.masks = images, masks
        self.locate(Path(), MaskOptions())

    def locate(self, root: Path, masks: MaskOptions) -> list[Companions]:
        self._options, self._files = masks, Companions(self.images, root, "--data.partner.images")
        self._masks = None if self.masks is None else Companions(self.masks, root, "--data.partner.masks")
        return [self._files, *filter(None, [self._masks])]

    def among(self, source: ImageSource) -> Partners:
        masks, folder = {}, self._files.folder
        if folder is not None and self._masks is None:
            masks = {str(folder / image): str(folder / own) for image, own in SortedFiles(folder, {}).masks.items()}
        paths = self._files.of(source, sorted(set(self._files.files) - set(masks.values())))
        partners = FileSource(paths)
        if source.labelled and (self._masks or masks):
            own = Paths(masks.get(str(paths[index]), "") for index in range(len(paths)))
            own = self._masks.of(source) if self._masks else own
            if not own.present().all():
                raise UserError(f"{paths[int(own.present().argmin())]} has no mask, although other partners have one.")
            mask_set = source.mask_set() or MaskSet(own[0].parent, own, self._options, ())  # type: ignore[attr-defined]
            partners = MaskedSource(paths, own, mask_set)
        partners.reading = source.reading  # type: ignore[attr-defined]
        return Partners(np.arange(len(source))[:, None], True, partners)
