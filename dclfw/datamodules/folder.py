"""ImageNet, Pascal VOC, COCO, or any other folder of images, as a datamodule."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from dclfw.base.errors import UserError, log
from dclfw.core.pixel_values import Values
from dclfw.data.files.dividing import Pages
from dclfw.data.files.ranges import ValueRange
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.base import file_sources
from dclfw.data.layouts.companions import Companions
from dclfw.data.layouts.hold_out import HoldOut
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.masks.fitting import Drawn
from dclfw.data.masks.format import MaskKind
from dclfw.data.masks.source import MaskOptions
from dclfw.data.side.maps import MapFiles, SideMap
from dclfw.data.source import ImageSource, Splits
from dclfw.datamodules.base import DenseDataModule

_warn = rank_zero_only(log.warning)


class FolderData(DenseDataModule):
    """Images in a folder, with or without splits and masks. ``dclfw data DIR`` shows what is found there.

    Args:
        root: The folder.
        ignore_index: The mask value that marks unlabelled pixels.
        monitor_root: Another folder, with masks, to compute all diagnostics on. It gives alpha to an ImageNet run.
        color_map: For masks in color, a file with a line per class, such as ``road 128 64 128``.
        channels: How many channels the images are read with, such as 1 for gray, or 4 to keep a band that looks like
            alpha. By default pictures are RGB, and files with another number of bands keep it. The encoder follows it.
        hold_out: Without a ``val`` split, what an image is held out by. Its "group" keeps clips, scenes and
            near-copies on one side, and its "name" or "position" does not. "group" also leaves copies of scored
            images out of training. A resumed or validated run keeps its checkpoint's rule, unless this is given.
        value_range: The numbers that become 0 and 1, for all channels or for each, or "type" for those of the files'
            number type. By default it is measured where the images need one.
        nodata: The number that marks pixels without data, if the files do not say. NaN always does.
        rgb_bands: The three bands, counted from 1, that an RGB teacher or reference gets. By default the first three.
        train_images: The training images, where no rule finds them: a folder, or a pattern such as ``a/*.jpg``. Its
            path is from the root. Only the folders that are named are then read.
        train_masks: The training masks, likewise.
        val_images: The validation images, likewise.
        val_masks: The validation masks, likewise.
        test_images: The test images, which only ``evaluate`` scores on.
        test_masks: The test masks, likewise.
        video_fps: How many frames of each second of a video are used.
        maps: Folders or patterns of per-pixel maps, such as segments or depth, by the names that strategies read.
        videos: Whether a folder of videos and pictures stands for the videos' frames, where the files do not tell.
        pages: What the pages of a TIFF, or the first axis of an array, are if the file does not say.
        window: The side of the windows that every larger image is cut into. By default only large rasters are, at 256.
        mask_kind: What the masks hold, where they do not tell: "classes" by their numbers, numbered "instances", or
            one class in each file or channel ("per_class").
        masks_drawn: Whether masks were drawn on the "upright" image, or on its "stored" pixels before the EXIF
            rotation, where their shape does not tell.
    """

    def __init__(
        self,
        root: str | None = None,
        ignore_index: int | None = 255,
        monitor_root: str | None = None,
        color_map: str | None = None,
        channels: int | None = None,
        *,
        hold_out: HoldOut = "group",
        value_range: ValueRange | None = None,
        nodata: float | None = None,
        rgb_bands: tuple[int, int, int] | None = None,
        train_images: str | None = None,
        train_masks: str | None = None,
        val_images: str | None = None,
        val_masks: str | None = None,
        test_images: str | None = None,
        test_masks: str | None = None,
        video_fps: float = 2.0,
        maps: dict[str, str | None] | None = None,
        videos: bool | None = None,
        pages: Pages | None = None,
        window: int | None = None,
        mask_kind: MaskKind | None = None,
        masks_drawn: Drawn | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        folder = Folder(
            root=root,
            ignore_index=ignore_index,
            color_map=color_map,
            hold_out=hold_out,
            channels=channels,
            value_range=value_range,
            nodata=nodata,
            rgb_bands=rgb_bands,
            train_images=train_images,
            train_masks=train_masks,
            val_images=val_images,
            val_masks=val_masks,
            test_images=test_images,
            test_masks=test_masks,
            video_fps=video_fps,
            maps=maps,
            videos=videos,
            pages=pages,
            window=window,
            mask_kind=mask_kind,
            masks_drawn=masks_drawn,
        )
        if not folder.root:
            raise UserError("This recipe needs images. Give their folder as --data.root DIR.")
        self.root = Path(folder.root).expanduser()
        self.monitor_root = Path(monitor_root).expanduser() if monitor_root else None
        self.ignore_index = ignore_index
        self.color_map = color_map
        self.hold_out: HoldOut = hold_out
        self.rgb_bands = rgb_bands
        self._map_files = folder.map_files()
        self._partner_files: list[Companions] = []
        if self.partner is not None:
            self._partner_files = self.partner.locate(self.root, MaskOptions.of(ignore_index, color_map))
            self.partner.rgb_bands = rgb_bands
        self.images = ImageSet(folder, with_masks=self.monitor_root is None, beside=self._partner_files)
        self._companions = [*self._partner_files, *self._map_files.values()]
        if self.monitor_root is not None:
            for files in self._companions:
                files.also_for(self.monitor_root)

    @cached_property
    def channels(self) -> int | None:  # type: ignore[override]
        """The images' number of channels, which may take a sample of the files to find."""
        train, _ = file_sources(self.sources)
        return train.reading.channels

    def splits(self) -> Splits:
        train, val = file_sources(self.images.layout.pretraining_splits(self._most_held_out(), self.seed))
        for split, scored in self._also_scored(val):
            train = self.images.layout.without_copies(train, scored, split)
        splits = Splits(train, val)
        self.images.choose_reading(splits)
        _warn_of(self.images)
        for files in self._companions:
            files.know(self.images.layout.all_images())
            if self.monitor_root is not None:
                files.know(self._monitor_images.layout.all_images(), are_monitored=True)
        return splits

    def monitor_splits(self) -> Splits:
        sources = self.sources  # first, because the channels and the value range are those of the training images
        if self.monitor_root is None:
            splits = self.images.layout.measured(sources, self.monitor_size, self.seed)
        else:
            splits = self._monitor_root_splits
        self.images.choose_reading(splits)
        if not splits.val.labelled:
            masks = sum(len(source.with_masks()) for source in file_sources(sources))
            if masks:
                _warn("Only %d image(s) have a mask, which is too few to measure on. It takes three.", masks)
        return splits

    def side_maps(self, source: ImageSource) -> dict[str, SideMap]:
        return {name: MapFiles(files.of(source)) for name, files in self._map_files.items()}

    def follow(self, values: Values | None) -> Values | None:
        self.check()
        if values is not None and values != self.images.values:
            self.images.choose_reading((), values)
            for _, partners in (self.companions("train"), self.companions("val")):
                if partners is not None and isinstance(partners.source, FileSource):
                    partners.source.reading = self.images.reading
        return self.images.values

    def describe(self) -> list[str]:
        lines = [f"Data: {self.images.layout.describe()}.", f"{self._describe_training()} {self._describe_measuring()}"]
        if gap := self.images.layout.gap:
            lines.append(f"{len(gap)} images are not trained on, as they are related to those that are held out.")
        used = len(self.indices_of("train"))
        if used < len(self.sources.train):
            lines.append(f"The steps use {used} of the training images (--data.max_images).")
        return lines + self.images.pixel_lines()

    def _most_held_out(self) -> int:
        return self.monitor_size if self.monitor_root is None else 0

    def _also_scored(self, val: FileSource) -> Iterator[tuple[str, FileSource]]:
        """Yield the images that may be scored and whose copies the layout's splits keep, with a word for them."""
        test = None
        with suppress(UserError):  # only evaluate needs that split, and says what is wrong with it
            test = self.images.layout.images("test")
        if test:
            yield "test", test
        if self.monitor_root is not None:
            if len(val):
                yield "val", val
            yield "monitored", file_sources(self._monitor_root_splits)[1]

    def _describe_training(self) -> str:
        text = f"Training on {len(self.sources.train)} images of {self.channels} channel(s)"
        probe_images = self.monitor_sources.train
        if probe_images.labelled and self.monitor_root is None:
            text += f", {len(probe_images)} with masks"
        return f"{text}."

    def _describe_measuring(self) -> str:
        measured = self.monitor_sources.val
        text = f"Measuring on {len(measured)}"
        if self.monitor_root is not None:
            text += f" in {self.monitor_root}"
        elif len(self.sources.val) > len(measured):
            text += f" of {len(self.sources.val)}"
        return f"{text}, with masks." if measured.labelled else f"{text}, without masks."

    @cached_property
    def _monitor_images(self) -> ImageSet:
        root = self.monitor_root
        if root is None or not root.exists():
            raise UserError(f"--data.monitor_root {root} does not exist.")
        own = self.images.folder
        folder = Folder(str(root), self.ignore_index, self.color_map, self.hold_out, pages=own.pages, window=own.window)
        folder.mask_kind, folder.masks_drawn = own.mask_kind, own.masks_drawn
        return ImageSet(folder, beside=self._companions)

    @cached_property
    def _monitor_root_splits(self) -> Splits:
        """The labelled images of the second folder, on which all diagnostics are computed."""
        images = self._monitor_images
        layout = images.layout
        splits = layout.measured(layout.splits(self.monitor_size, self.seed), self.monitor_size, self.seed)
        if not splits.val.labelled:
            raise UserError(
                f"--data.monitor_root {self.monitor_root} has no masks. See what is found there with "
                f"`dclfw data {shlex.quote(str(self.monitor_root))}`."
            )
        _warn_of(images)
        return splits


def _warn_of(images: ImageSet) -> None:
    for line in images.warnings():
        _warn("%s", line)
