"""ImageNet, Pascal VOC, COCO, or any other folder of images."""

from functools import cached_property
from pathlib import Path
from typing import Any

from dclfw.data.labelled import FileSource, HoldOut, Layout
from dclfw.data.layouts import open_layout
from dclfw.data.source import Splits
from dclfw.datamodules.base import DenseDataModule
from dclfw.errors import UserError, check_choice, check_range


class FolderData(DenseDataModule):
    """Images in a flat or nested folder, with or without ``train``, ``val`` and masks, or in VOC's or COCO's layout.

    Args:
        root: The folder. Masks are found beside the images: ``images/<split>/x.jpg`` has ``masks/<split>/x.png``.
        ignore_index: The mask value that marks unlabelled pixels.
        monitor_root: Another folder, with masks, to compute all diagnostics on. It gives alpha to an ImageNet run.
        color_map: For masks in color, a file with a line per class, such as ``road 128 64 128``.
        channels: 1 for gray, 3 for RGB, or that of .npy and multi-channel TIFF files. The encoder follows it.
        hold_out: Without a ``val`` split, whether an image is held out by its "name" or by its "position". A run that
            began by position goes on so.
    """

    def __init__(
        self,
        root: str | None = None,
        ignore_index: int | None = 255,
        monitor_root: str | None = None,
        color_map: str | None = None,
        channels: int = 3,
        hold_out: HoldOut = "name",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not root:
            raise UserError("This recipe needs images. Give their folder as --data.root DIR.")
        self.root, self.ignore_index, self.color_map = Path(root).expanduser(), ignore_index, color_map
        check_range("data.channels", channels, 1)
        check_choice("data.hold_out", hold_out, ("name", "position"))
        self.channels, self.hold_out = channels, hold_out
        self.monitor_root = Path(monitor_root).expanduser() if monitor_root else None

    @cached_property
    def _layout(self) -> Layout:
        return open_layout(self.root, self.ignore_index, self.color_map, self.hold_out)

    def splits(self) -> Splits:
        return self._as_read(self._layout.pretraining_splits(0 if self.monitor_root else self.monitor_size, self.seed))

    def monitor_splits(self) -> Splits:
        if self.monitor_root is None:
            train, val = self.sources
            if val.labelled and not train.labelled:  # VOC has masks for only some of its training images
                return self._as_read(self._layout.splits(self.monitor_size, self.seed))
            return self.sources
        if not self.monitor_root.is_dir():
            raise UserError(f"--data.monitor_root {self.monitor_root} does not exist.")
        layout = open_layout(self.monitor_root, self.ignore_index, self.color_map, self.hold_out)
        splits = layout.splits(self.monitor_size, self.seed)
        if not splits.val.labelled:
            raise UserError(
                f"--data.monitor_root {self.monitor_root} has no masks. "
                "It needs images/<split>/x.jpg with masks/<split>/x.png, or the masks of Pascal VOC or COCO."
            )
        return self._as_read(splits)

    def _as_read(self, splits: Splits) -> Splits:
        for source in splits:
            if isinstance(source, FileSource):
                source.channels = self.channels
        return splits
