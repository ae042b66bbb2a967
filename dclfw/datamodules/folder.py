"""ImageNet, Pascal VOC, COCO, or any other folder of images."""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from dclfw.base.errors import UserError, log
from dclfw.core.pixel_values import Values
from dclfw.data.files.ranges import ValueRange
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.hold_out import HoldOut
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.masks.color_map import read_color_map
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
        channels: 1 for gray, or 4 to keep a fourth band that looks like alpha. By default pictures are RGB, and files
            with another number of bands keep it. The encoder follows it.
        hold_out: Without a ``val`` split, whether an image is held out by its "name" or by its "position". A run that
            is resumed or validated keeps its checkpoint's rule, unless this is given.
        value_range: The numbers that become 0 and 1, for all channels or for each, or "type" for those of the files'
            number type. By default it is measured where the images need one.
        nodata: The number that marks pixels without data, if the files do not say. NaN always does.
        rgb_bands: The three bands, counted from 1, that an RGB teacher or reference gets. By default the first three.
        train_images: The training images, where no rule finds them: a folder, or a pattern such as ``a/*.jpg``. Its
            path is from the root. Only the folders that are named are then read.
        train_masks: Their masks, likewise.
        val_images: The validation images, likewise.
        val_masks: Their masks, likewise.
        test_images: The test images, which only ``evaluate`` reads.
        test_masks: Their masks, likewise.
        video_fps: How many frames of each second are used, if the root has videos and no images.
        maps: Folders or patterns of per-pixel maps, such as segments or depth, by the names that strategies read.
    """

    def __init__(
        self,
        root: str | None = None,
        ignore_index: int | None = 255,
        monitor_root: str | None = None,
        color_map: str | None = None,
        channels: int | None = None,
        hold_out: HoldOut = "name",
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
        **kwargs: Any,
    ) -> None:
        given = locals()
        super().__init__(**kwargs)
        folder = Folder(**{field.name: given[field.name] for field in dataclasses.fields(Folder)})
        if not folder.root:
            raise UserError("This recipe needs images. Give their folder as --data.root DIR.")
        self.root, self.ignore_index, self.color_map = Path(folder.root).expanduser(), ignore_index, color_map
        self.monitor_root = Path(monitor_root).expanduser() if monitor_root else None
        self.hold_out, self.rgb_bands = hold_out, rgb_bands
        self._map_files = folder.map_files()
        self._beside = []
        if self.partner is not None:
            colors = read_color_map(Path(color_map).expanduser()) if color_map else None
            self._beside = self.partner.locate(self.root, MaskOptions(ignore_index, colors))
            self.partner.rgb_bands = rgb_bands
        self.images = ImageSet(folder, self.monitor_root is None, self._beside)

    @cached_property
    def channels(self) -> int:
        return self.sources.train.reading.channels  # type: ignore[attr-defined]

    def splits(self) -> Splits:
        splits = self.images.layout.pretraining_splits(0 if self.monitor_root else self.monitor_size, self.seed)
        self.images.read(splits)
        for line in self.images.warnings():
            _warn("%s", line)
        return splits

    def monitor_splits(self) -> Splits:
        sources = self.sources
        splits = self._monitor_root_splits() or self.images.layout.measured(sources, self.monitor_size, self.seed)
        self.images.read(splits)
        counts = [len(source.with_masks()) for source in sources if isinstance(source, FileSource)]
        if not splits.val.labelled and (count := sum(counts)):
            _warn("Only %d image(s) have a mask, which is too few to measure on. It takes three.", count)
        return splits

    def side_maps(self, source: ImageSource) -> dict[str, SideMap]:
        return {name: MapFiles(files.of(source)) for name, files in self._map_files.items()}

    def follow(self, values: Values | None) -> Values | None:
        self.check()
        if values is not None and values != self.images.values:
            self.images.read((), values)
            for _, partners in (self.companions("train"), self.companions("val")):
                if partners is not None and isinstance(partners.source, FileSource):
                    partners.source.reading = self.images.reading
        return self.images.values

    def describe(self) -> list[str]:
        (train, val), (fitted, measured) = self.sources, self.monitor_sources
        masks = f", {len(fitted)} with masks" if fitted.labelled and self.monitor_root is None else ""
        where = f" in {self.monitor_root}" if self.monitor_root else f" of {len(val)}" * (len(val) > len(measured))
        used = len(self.indices_of("train"))
        return [
            f"Data: {self.images.layout.describe()}.",
            f"Training on {len(train)} images of {self.channels} channel(s){masks}. Measuring on {len(measured)}{where}"
            f"{', with masks' if measured.labelled else ', without masks'}.",
            *[f"The steps use {used} of the training images (--data.max_images)."] * (used < len(train)),
            *self.images.pixel_lines(),
        ]

    def _monitor_root_splits(self) -> Splits | None:
        if self.monitor_root is None:
            return None
        if not self.monitor_root.exists():
            raise UserError(f"--data.monitor_root {self.monitor_root} does not exist.")
        folder = Folder(str(self.monitor_root), self.ignore_index, self.color_map, self.hold_out)
        images = ImageSet(folder, beside=[*self._beside, *self._map_files.values()])
        layout = images.layout
        splits = layout.measured(layout.splits(self.monitor_size, self.seed), self.monitor_size, self.seed)
        if not splits.val.labelled:
            raise UserError(
                f"--data.monitor_root {self.monitor_root} has no masks. See what is found there with `dclfw data`."
            )
        for line in images.warnings():
            _warn("%s", line)
        return splits
