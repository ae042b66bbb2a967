"""A folder as every command opens it: where its images are, how they are read, and what the user is told of it."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

from dclfw.base.errors import UserError, check_choice, check_range, log
from dclfw.core.pixel_values import Values, bands_note
from dclfw.data.discovery.named_folders import Named, list_named
from dclfw.data.files import ranges
from dclfw.data.files.dividing import Dividing, Pages
from dclfw.data.files.ranges import PixelSample, ValueRange
from dclfw.data.files.reading import Reading
from dclfw.data.files.source import FileSource
from dclfw.data.files.unpacking import Unpacked, unpacked
from dclfw.data.layouts.base import Layout
from dclfw.data.layouts.companions import Companions
from dclfw.data.layouts.detect import open_layout
from dclfw.data.layouts.hold_out import HoldOut
from dclfw.data.masks.fitting import Drawn
from dclfw.data.masks.format import MaskKind
from dclfw.data.source import ImageSource

_GRAY = 1
_RGB = 3
_RGBA = 4
_SMALLEST_WINDOW = 32
_LARGEST_WINDOW = 4096
_MOST_SHOWN_REASONS = 6
_LEAST_SPAN = 0.02  # of the range; less leaves an image five of 255 levels
_TEXT_FILES = (".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", "files without")
"""How the reasons begin for which files are left out that nobody takes for images."""


@dataclass
class Folder:
    """The settings of a folder. ``FolderData`` describes them."""

    root: str | None = None
    ignore_index: int | None = 255
    color_map: str | None = None
    hold_out: HoldOut = "group"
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
    videos: bool | None = None
    pages: Pages | None = None
    window: int | None = None
    mask_kind: MaskKind | None = None
    masks_drawn: Drawn | None = None

    def __post_init__(self) -> None:
        if self.channels is not None:
            check_range("data.channels", self.channels, 1)
        check_range("data.video_fps", self.video_fps, open_low=True)
        check_choice("data.hold_out", self.hold_out, get_args(HoldOut))
        for name, choices in (("pages", Pages), ("mask_kind", MaskKind), ("masks_drawn", Drawn)):
            if (value := getattr(self, name)) is not None:
                check_choice(f"data.{name}", value, get_args(choices))
        if self.window is not None:
            check_range("data.window", self.window, _SMALLEST_WINDOW, _LARGEST_WINDOW)
        if self.rgb_bands:
            check_range("Each of data.rgb_bands, which count from 1,", min(self.rgb_bands), 1)
        if not self.train_images and (self.val_images or self.test_images):
            raise UserError("With one split's images named, the training images need naming too: --data.train_images.")
        if not self.root:
            self.root = "." if self.train_images else None

    def named_folders(self) -> Named:
        """Return the folders and patterns that are given for the splits' images and masks."""
        settings = {
            ("train", "images"): self.train_images,
            ("train", "masks"): self.train_masks,
            ("val", "images"): self.val_images,
            ("val", "masks"): self.val_masks,
            ("test", "images"): self.test_images,
            ("test", "masks"): self.test_masks,
        }
        return {key: str(path) for key, path in settings.items() if path}

    def dividing(self) -> Dividing:
        """Return what the settings tell of the files' planes and windows."""
        return Dividing(self.pages or ("channels" if self.rgb_bands else None), self.window, self.channels)

    def map_files(self) -> dict[str, Companions]:
        """Return the files of each side map."""
        root = Path(self.root or "").expanduser()
        maps = self.maps or {}
        return {name: Companions(text, root, f"--data.maps.{name}") for name, text in maps.items() if text}


class ImageSet:
    """The layout of a folder, and the one way in which all its images are read.

    Args:
        folder: The folder's settings.
        with_masks: Whether the masks are wanted. If not, they are only kept apart from the images.
        beside: Sets of files that go with the images, and so are not among them.
    """

    sample: PixelSample
    """Some pixels of the first source that :meth:`choose_reading` was given."""

    def __init__(self, folder: Folder, with_masks: bool = True, beside: Iterable[Companions] = ()) -> None:
        self.folder = folder
        self.reading = Reading(folder.channels or _RGB)
        self._with_masks = with_masks
        self._beside = beside
        self._range_origin = ""
        self._sources: list[FileSource] = []

    @cached_property
    def layout(self) -> Layout:
        """The layout of the folder, or that of its copy if the folder holds videos or Parquet files."""
        folder = self.folder
        root = Path(folder.root or "").expanduser()
        is_named = folder.train_images and not folder.videos and _names_pictures(root, folder.train_images)
        root, notes, _ = Unpacked(root) if is_named else unpacked(root, folder.video_fps, folder.videos)
        apart = []
        for companions in (*self._beside, *folder.map_files().values()):
            apart += companions.below(root)
        layout = open_layout(
            root,
            folder.ignore_index,
            folder.color_map,
            folder.hold_out,
            folder.named_folders(),
            self._with_masks,
            apart,
            mask_kind=folder.mask_kind,
            masks_drawn=folder.masks_drawn,
            dividing=folder.dividing(),
        )
        layout.notes[:0] = notes
        return layout

    @property
    def values(self) -> Values | None:
        """The values that a model must keep if it is trained on these images. Ordinary 8-bit pictures need none."""
        if self.sample.is_wide or self.reading.values != Values():
            return self.reading.values
        return None

    def choose_reading(
        self, sources: Iterable[ImageSource], values: Values | None = None, channels: int | None = None
    ) -> None:
        """Apply the set's channels and value range to ``sources``. Both are measured once, on the first source.

        Args:
            sources: Some of the layout's images.
            values: A model's values, which from now on apply to all of the set's sources if they fit the images.
            channels: How many channels that model takes, if the images are to be fitted to the model.
        """
        is_first_call = not self._sources
        self._sources += [source for source in sources if isinstance(source, FileSource)]
        if is_first_call:
            self._measure(self._sources[0], channels)
        if is_first_call or values is not None:
            values, self._range_origin = ranges.values_for(self.sample, self.folder.value_range, values)
            self.reading = self.reading._replace(values=values)
            if values.range and self.folder.value_range is None:
                _refuse_unlike_types(self.sample)
        for source in self._sources:
            source.reading = self.reading

    def warnings(self) -> list[str]:
        """Return the lines that say what has been decided about the files, and which files are not used."""
        left_out = self.layout.left_out()
        lines = list(self.layout.notes)
        if all(reason.startswith(_TEXT_FILES) for reason in left_out):
            return lines
        reasons = sorted(left_out, key=lambda reason: reason.startswith(_TEXT_FILES))  # text files come last
        parts = [f"{len(left_out[reason])} {reason} ({left_out[reason][0]})" for reason in reasons]
        if len(parts) > _MOST_SHOWN_REASONS:
            parts = [*parts[:_MOST_SHOWN_REASONS], "and more"]
        root = str(self.layout.root)
        lines.append(f"Left out of {root}: {', '.join(parts)}. `dclfw data {shlex.quote(root)}` has the details.")
        return lines

    def pixel_lines(self) -> list[str]:
        """Return the lines that say how the images' numbers are read, if they are not those of ordinary pictures."""
        sample = self.sample
        lines = []
        if self.values is not None:
            lines.append(self._range_line())
        if sample.missing:
            lines.append(f"{sample.missing:.1%} of a sample's pixels have no data.")
        if sample.file_with_fourth_band and self.folder.channels is None:
            lines.append("The files' fourth band is no alpha, and is kept. --data.channels 3 drops it.")
        if sample.dropped_alpha:
            count = (sample.channels or 0) + 1
            lines.append(f"The files' last channel is taken as alpha, and dropped. --data.channels {count} keeps it.")
        if self.reading.shown is not None and self.reading.shown[0] == _RGB:
            lines += bands_note(self.reading.channels or _RGB, self.folder.rgb_bands, "The model")
        return lines

    def announce(self) -> None:
        """Log the warnings, and how the numbers are read."""
        for line in self.warnings():
            log.warning("%s", line)
        for line in self.pixel_lines():
            log.info("%s", line)

    def _measure(self, source: FileSource, model_channels: int | None) -> None:
        """Take the sample of a source's pixels, and settle the set's channels."""
        folder = self.folder
        if folder.channels is not None:
            self.sample = ranges.sample_of(source, folder.channels, folder.nodata)
            channels = folder.channels
        else:
            # A band that looks like alpha is kept if the model has a channel for it.
            expected = _RGB if model_channels is None or model_channels == _GRAY else model_channels
            self.sample = ranges.sample_of(source, None if expected == _RGB else expected, folder.nodata)
            channels = _channels_of_files(self.sample, expected)
            if model_channels == _RGB and self.sample.file_with_fourth_band and not folder.rgb_bands:
                raise UserError(
                    f"{self.sample.file_with_fourth_band} has a fourth band after RGB, such as infrared, and the model "
                    "takes three. Give --data.rgb_bands '[1,2,3]' to do without it, or '[4,1,2]' to show it. A run of "
                    "`dclfw fit --config segment` uses all four."
                )
        if folder.rgb_bands:
            check_range("Each of data.rgb_bands", max(folder.rgb_bands), 1, channels)
        shown = None if model_channels is None else (model_channels, folder.rgb_bands)
        self.reading = Reading(channels, shown=shown)

    def _range_line(self) -> str:
        origin = f" ({self._range_origin})" if self._range_origin else ""
        line = f"Value range{origin}: {self.reading.values}."
        clipped = ranges.clipped_share(self.sample, self.reading.values)
        if clipped:
            line += f" {clipped:.2%} of a sample is clipped to it."
        return line


def _names_pictures(root: Path, text: str) -> bool:
    """Tell whether the user's training images are files, and not the frames of the videos in that folder."""
    try:
        list_named(root, text, "--data.train_images")
    except UserError:
        return False
    return True


def _refuse_unlike_types(sample: PixelSample) -> None:
    """Refuse one range for files of several number types, if the files of one type would be nearly blank in it."""
    parts = [sample.numbers[:, sample.white == white] for white in sample.white.unique()]
    spans = [float(part.max() - part.min()) for part in parts]
    if spans and 0 < min(spans) < _LEAST_SPAN * max(spans):
        raise UserError(
            f"The files have different number types, whose numbers span {min(spans):.3g} and {max(spans):.3g}, so no "
            "one range fits them all. Save them alike, or give --data.value_range type to read each by its own type."
        )


def _channels_of_files(sample: PixelSample, expected: int) -> int:
    """Return a set's channels where the user gives none. Files keep their bands, but gray is read as RGB."""
    if sample.channels is not None and sample.channels != _GRAY:
        return sample.channels
    return _RGBA if expected == _RGBA else _RGB
