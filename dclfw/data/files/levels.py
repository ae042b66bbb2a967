"""Where each file's numbers lie, and whether a value range can be meant for them."""

import math
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.pixel_values import Values
from dclfw.data.files import decode, parts
from dclfw.data.files.parts import Part
from dclfw.data.files.raster import Raster, white_of
from dclfw.data.files.reading import Reading, numbers_of
from dclfw.data.files.source import FileSource

_MOST_NUMBERS = 2**18  # of one file
_PLANES = 8  # of one stack
_TAIL = 0.005
_OUTSIDE = 0.1  # of the known span, by which all of a file's numbers must miss it
_OVERSHOOT = 0.5  # of the known span, by which a single file may exceed it
_HIGHLIGHTS_OVERSHOOT = 5  # and by which its highlights may, as a cloud's do above land
_BRIGHTER_BACKGROUND = 1.3  # times the highest known median, which a file of one more bit mostly exceeds
_SAME_FLOOR = 0.1  # of itself, by which noise moves a floor
_SET_OVERSHOOT = 0.3  # of the known span, by which a set's typical file may exceed it
_DARK_FILE = 3  # a factor of 4, which is two bits, less the differences between images
_DARK_SET = 1.8  # and one of 2
_FEWEST_OF_A_SET = 3
_ODD_BRIGHT = 7  # times the typical file of its set, which a cloud above land stays below
_ODD_DARK = 14  # and water beside land


class Level(NamedTuple):
    """Where one file's numbers lie, in all its channels together."""

    low: float
    middle: float
    high: float
    peak: float
    """The largest magnitude. ``low`` and ``high`` leave out a few outliers."""
    is_eight_bit: bool
    unit: float
    """What the file's numbers were divided by: their type's white, unless the value range applies to them."""

    @property
    def magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))

    def begins_at(self, floor: float) -> bool:
        """Tell whether the numbers begin at a ``floor`` other than 0, which no change of range would have kept."""
        return not self.is_eight_bit and abs(self.low - floor) < _SAME_FLOOR * abs(floor)

    def __str__(self) -> str:
        return f"{self.low * self.unit:.4g} to {self.high * self.unit:.5g}"


class Expected(NamedTuple):
    """What is known of the files that a value range was meant for."""

    lowest: float
    highest: float
    dimmest: float
    """The least of the files' magnitudes."""
    typical: float
    brightest: float
    overshoot: float
    """By what share of the known span a single file may exceed it. It is infinite for a window that cuts on purpose."""
    middle: float = 0
    """The highest of the files' medians, if it is known."""
    floor: float = 0
    """The number at which most of the files begin, such as a camera's offset or the value of air, or else 0."""

    @classmethod
    def of_files(cls, levels: Sequence[Level]) -> "Expected":
        """Return what the levels of some files lead one to expect."""
        lowest = min(0 if level.is_eight_bit else level.low for level in levels)
        highest = max(255 / level.unit if level.is_eight_bit else level.high for level in levels)
        magnitudes = sorted(level.magnitude for level in levels)
        middle = max(level.middle for level in levels)
        typical = statistics.median(magnitudes)
        return cls(lowest, highest, magnitudes[0], typical, magnitudes[-1], _OVERSHOOT, middle, _floor_of(levels))

    @classmethod
    def of_values(cls, values: Values) -> "Expected":
        """Return what a range alone leads one to expect. Its set may have had very dark and very bright files."""
        lowest, highest = ends_of(values)
        magnitude = max(abs(lowest), abs(highest))
        overshoot = math.inf if values.eight_bit else 2
        return cls(lowest, highest, magnitude / 32, magnitude / 2, magnitude / 2, overshoot)

    def admits(self, level: Level) -> bool:
        """Tell whether a file's numbers can be in the expected range. A dark picture of 8 bits is only dark."""
        span = self.highest - self.lowest
        if math.isinf(self.overshoot):
            is_far = level.middle > self.highest + 2 * span
        else:
            # Clouds, lamps and bright cells raise the highlights alone. Another range raises the background too.
            has_usual_background = self.lowest >= 0 and 0 < level.middle <= _BRIGHTER_BACKGROUND * self.middle
            overshoot = _HIGHLIGHTS_OVERSHOOT if has_usual_background else self.overshoot
            is_far = level.high - self.highest > overshoot * span or self.lowest - level.low > self.overshoot * span
            is_far |= max(level.low - self.highest, self.lowest - level.high) > _OUTSIDE * span
        is_picture = level.is_eight_bit and level.unit != 1
        return not is_far and (is_picture or level.magnitude >= self.dimmest / _DARK_FILE)

    def misfits(self, levels: Mapping[int, Level]) -> list[int]:
        """Return the keys of the files that are in another range. Many files together show a smaller difference."""
        levels = {key: level for key, level in levels.items() if not level.begins_at(self.floor)}
        wide = {key: level for key, level in levels.items() if not level.is_eight_bit}
        alone = [key for key, level in levels.items() if not self.admits(level)]
        return sorted({*alone, *wide}) if wide and not self._admits_set(list(wide.values())) else alone

    def _admits_set(self, levels: Sequence[Level]) -> bool:
        is_set = len(levels) >= _FEWEST_OF_A_SET
        factor = _DARK_SET if is_set else 2 * _DARK_SET
        is_dark = statistics.median(level.magnitude for level in levels) < self.typical / factor
        if is_dark and max(level.peak for level in levels) < self.brightest / factor:
            return False
        excess = statistics.median(level.high for level in levels) - self.highest
        return not is_set or math.isinf(self.overshoot) or excess <= _SET_OVERSHOOT * (self.highest - self.lowest)


def _floor_of(levels: Collection[Level]) -> float:
    floor = statistics.median_low(level.low for level in levels)
    return floor if 2 * sum(level.begins_at(floor) for level in levels) > len(levels) else 0


def ends_of(values: Values) -> tuple[float, float]:
    """Return the least number that becomes 0 in any channel and the largest that becomes 1, as a ``Level`` has them."""
    pairs = values.range or ((0, 1),)
    return min(low for low, _ in pairs), max(high for _, high in pairs)


def levels_of(source: FileSource, indices: Iterable[int], with_pictures: bool) -> dict[int, Level]:
    """Return the levels of some images' files, by their indices. Blank and unreadable files have none.

    Args:
        source: The files, with the reading that they are to get.
        indices: Which of them to read.
        with_pictures: Whether ordinary pictures of 8 bits are read too.
    """
    levels = {}
    by_file: dict[Path, Level | None] = {}  # a dark plane or window is in the same range as the rest of its file
    for index in indices if source.is_in_files else ():
        path = source.path(index)
        file = parts.file_of(path)
        if file not in by_file:
            by_file[file] = _level_of(path, source.reading, with_pictures)
        if (level := by_file[file]) is not None:
            levels[index] = level
    return levels


def _level_of(path: Path, reading: Reading, with_pictures: bool) -> Level | None:
    try:
        if not with_pictures and decode.is_plain(path):
            return None
        raster = _sample_of(path)
    except UnreadableImageError:  # which is reported when the image is used
        return None
    values = reading.values
    is_eight_bit = raster.numbers.dtype == np.uint8
    step = math.ceil(math.sqrt(raster.numbers.size / _MOST_NUMBERS))
    sample = raster._replace(numbers=raster.numbers[:, ::step, ::step])
    numbers = numbers_of(sample, reading.channels, values.nodata).double().numpy()
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) == 0 or numbers.min() == numbers.max() or (is_eight_bit and not with_pictures):
        return None
    unit = 1 if values.range and (values.eight_bit or not is_eight_bit) else white_of(raster.numbers.dtype)
    peak = float(np.abs(numbers).max()) / unit
    low, middle, high = (np.quantile(numbers, (_TAIL, 0.5, 1 - _TAIL)) / unit).tolist()
    if low == high:  # all but a few numbers are background
        low, high = float(numbers.min()) / unit, float(numbers.max()) / unit
    return Level(low, middle, high, peak, is_eight_bit, unit)


def _sample_of(path: Path) -> Raster:
    """Return numbers from all over an image's file: side by side, those of some of its planes."""
    file, part = parts.split(path)
    header = decode.header_of(file)
    planes = list(header.planes if part.plane in header.planes else header.pages) if part.plane else [""]
    planes = [plane for plane in planes if header.size(plane) == header.size(part.plane)]
    rasters = [decode.read_sample(Part(planes[place]).of(file)) for place in evenly_spaced(len(planes), _PLANES)]
    if len(rasters) == 1:
        return rasters[0]
    alike = [raster.numbers for raster in rasters if len(raster.numbers) == len(rasters[0].numbers)]
    return rasters[0]._replace(numbers=np.concatenate(alike, axis=2))


def refuse_other_ranges(source: FileSource, most: int | None = None, train: FileSource | None = None) -> None:
    """Refuse files whose numbers are not in the range of their reading, or of the other files. Read up to ``most``.

    It is for a range that the user has not given in this call. Files that are like the ``train`` ones pass, however
    little of the range they fill.
    """
    levels = levels_of(source, evenly_spaced(len(source), most or len(source)), with_pictures=False)
    values = source.reading.values
    misfits = list(dict.fromkeys([*_odd_ones(levels), *Expected.of_values(values).misfits(levels)]))
    if 0 < len(misfits) < len(levels):
        floor = _floor_of([levels[index] for index in levels.keys() - misfits])
        misfits = [index for index in misfits if not levels[index].begins_at(floor)]
    if misfits and train is not None and train is not source:
        known = list(levels_of(train, evenly_spaced(len(train), most or len(train)), with_pictures=False).values())
        if known:
            misfits = sorted(set(misfits).intersection(Expected.of_files(known).misfits(levels)))
    if misfits:
        raise UserError(
            f"{len(misfits)} of the images have numbers in another range than the others or the model's ({values}): "
            f"{source.path(misfits[0])} has {levels[misfits[0]]}. Give the numbers that stand for black and white as "
            "--data.value_range '[LOW,HIGH]', and keep images of different ranges in different folders."
        )


def _odd_ones(levels: Mapping[int, Level]) -> list[int]:
    """Return the keys of the files whose background and highlights are both far from those of the typical file."""
    if not levels:
        return []
    magnitude = statistics.median_low(level.magnitude for level in levels.values())
    middle = statistics.median_low(abs(level.middle) for level in levels.values())
    odd = []
    for key, level in levels.items():
        is_bright = level.magnitude > _ODD_BRIGHT * magnitude and abs(level.middle) > _ODD_BRIGHT * middle
        is_dark = level.magnitude < magnitude / _ODD_DARK and abs(level.middle) < middle / _ODD_DARK
        if is_bright or is_dark:
            odd.append(key)
    return odd
