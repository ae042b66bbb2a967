"""A folder as every command opens it: where its images are, how they are read, and what the user is told of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError, check_choice, check_range, log
from dclfw.core.pixel_values import Values, bands_note
from dclfw.data.files import ranges, video
from dclfw.data.files.decode import Reading
from dclfw.data.files.ranges import ValueRange
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.base import Layout
from dclfw.data.layouts.companions import Companions
from dclfw.data.layouts.detect import open_layout
from dclfw.data.layouts.hold_out import HoldOut

_SHOWN_REASONS = 6
_TEXT = (".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", "files without")  # which nobody takes for images


@dataclass
class Folder:
    """The settings of a folder. ``FolderData`` describes them."""

    root: str | None = None
    ignore_index: int | None = 255
    color_map: str | None = None
    hold_out: HoldOut = "name"
    channels: int | None = None
    value_range: ValueRange | None = None
    nodata: float | None = None
    rgb_bands: tuple[int, int, int] | None = None
    train_images: str | None = None
    train_masks: str | None = None
    val_images: str | None = None
    val_masks: str | None = None
    test_images: str | None = None
    test_masks: str | None = None
    video_fps: float = 2.0
    maps: dict[str, str | None] | None = None

    def __post_init__(self) -> None:
        if self.channels is not None:
            check_range("data.channels", self.channels, 1)
        check_range("data.video_fps", self.video_fps, open_low=True)
        check_choice("data.hold_out", self.hold_out, ("name", "position"))
        check_range("Each of data.rgb_bands, which count from 1,", min(self.rgb_bands or (1,)), 1)
        if not self.train_images and (self.val_images or self.test_images):
            raise UserError("With one split's images named, the training images need naming too: --data.train_images.")
        self.root = self.root or ("." if self.train_images else None)

    def map_files(self) -> dict[str, Companions]:
        """Return the files of each side map."""
        root = Path(self.root or "").expanduser()
        return {name: Companions(text, root, f"--data.maps.{name}") for name, text in (self.maps or {}).items() if text}


class ImageSet:
    """The layout of a folder, and the one way in which all its images are read.

    Args:
        folder: Its settings.
        with_masks: Whether its masks are wanted. If not, they are only kept apart from the images.
        beside: Sets of files that go with the images, and so are not among them.
    """

    def __init__(self, folder: Folder, with_masks: bool = True, beside: Iterable[Companions] = ()) -> None:
        self.folder, self._with_masks, self._beside = folder, with_masks, beside
        self.reading, self.origin = Reading(folder.channels or 3), ""
        self.sample: ranges.Sample
        self._sources: list[FileSource] = []

    @cached_property
    def layout(self) -> Layout:
        folder, keys = (
            self.folder,
            [(split, kind) for split in ("train", "val", "test") for kind in ("images", "masks")],
        )
        named = {key: str(path) for key in keys if (path := getattr(folder, "_".join(key)))}
        root = Path(folder.root or "").expanduser()
        root = video.frames_of(root, folder.video_fps) or root
        apart = [path for files in (*self._beside, *folder.map_files().values()) for path in files.below(root)]
        return open_layout(root, folder.ignore_index, folder.color_map, folder.hold_out, named, self._with_masks, apart)

    @property
    def values(self) -> Values | None:
        """What a model that is trained on these images must keep. Ordinary 8-bit pictures need nothing."""
        return self.reading.values if self.sample.numbers.numel() or self.reading.values != Values() else None

    def read(self, sources: Iterable[Any], values: Values | None = None, channels: int | None = None) -> None:
        """Have ``sources`` read in the set's way. The first that it is ever given is what that is measured on.

        Args:
            sources: Some of the layout's images.
            values: Those of a model, which then apply if they fit the images.
            channels: How many that model takes, if the images are to be fitted to it.
        """
        is_first, folder = not self._sources, self.folder
        self._sources += sources
        if is_first:
            wanted = channels if channels not in (None, 1) and folder.channels is None else folder.channels
            self.sample = ranges.sample_of(self._sources[0], wanted or 3, folder.nodata)
            own = self.sample.channels if folder.channels is None and self.sample.channels not in (None, 1) else None
            own = own or (3 if folder.channels is None and wanted != 4 else wanted or 3)
            check_range("Each of data.rgb_bands", max(folder.rgb_bands or (1,)), 1, own or 3)
            self.reading = Reading(own, shown=None if channels is None else (channels, folder.rgb_bands))
        if is_first or values is not None:
            values, self.origin = ranges.values_for(self.sample, folder.value_range, values)
            self.reading = self.reading._replace(values=values)
        for source in self._sources:
            source.reading = self.reading

    def warnings(self) -> list[str]:
        """Say what has been decided about the files, and which of them are not used."""
        left_out = self.layout.left_out()
        lines = list(self.layout.notes)
        if any(not reason.startswith(_TEXT) for reason in left_out):
            reasons = sorted(left_out, key=lambda reason: reason.startswith(_TEXT))
            parts = [f"{len(left_out[reason])} {reason} ({left_out[reason][0]})" for reason in reasons[:_SHOWN_REASONS]]
            more = ", and more" * (len(reasons) > _SHOWN_REASONS)
            lines.append(f"Left out of {self.layout.root}: {', '.join(parts)}{more}. `dclfw data` has the details.")
        return lines

    def pixel_lines(self) -> list[str]:
        """Say how the images' numbers are read, if they are not those of ordinary pictures."""
        values, lines = self.reading.values, []
        if self.values is not None:
            share = ranges.clipped_share(self.sample, values)
            origin, clipped = f" ({self.origin})" * bool(self.origin), f" {share:.2%} of a sample is clipped to it."
            lines.append(f"Value range{origin}: {values}.{clipped * bool(share)}")
        if self.sample.missing:
            lines.append(f"{self.sample.missing:.1%} of a sample's pixels have no data.")
        if values.range and len(self.sample.white.unique()) > 1:
            lines.append("The files have different number types, but share this range. Save them alike.")
        if self.sample.has_more:
            lines.append(f"Of a file with several pages or planes, such as {self.sample.has_more}, the first is read.")
        if self.sample.extra:
            count = (self.sample.channels or 0) + 1
            lines.append(f"The files' last channel is taken as alpha, and dropped. --data.channels {count} keeps it.")
        if self.reading.shown and self.reading.shown[0] == 3:
            lines += bands_note(self.reading.channels or 3, self.folder.rgb_bands, "The model")
        return lines

    def announce(self) -> None:
        """Log the warnings, and how the numbers are read."""
        for line in self.warnings():
            log.warning("%s", line)
        for line in self.pixel_lines():
            log.info("%s", line)
