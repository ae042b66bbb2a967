"""Making sure that ``predict`` reads new images in the range of numbers that the head was fitted on."""

import json
import math
import shlex
import statistics
from collections.abc import Sequence

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import Values
from dclfw.data.files.levels import Expected, Level, ends_of, levels_of
from dclfw.data.files.ranges import Pairs
from dclfw.data.layouts.new_images import NewImages
from dclfw.prediction.saved import SavedHead


def choose_readings(images: NewImages, saved: SavedHead, new_range: Pairs | None) -> set[str]:
    """Have the images read as the labelled ones were, or in the user's ``new_range``. Refuse those that fit neither.

    In a folder of mixed ranges, an image that fits the labelled range and not the new one keeps the labelled one.

    Returns:
        The stems of the images that pass only as scenes with highlights far above the labelled ones. A dark scene
        in twice the range has the same numbers, and either is clipped, so the estimate does not hold for them.
    """
    images.reading = saved.reading
    values = saved.reading.values
    expected = Expected(*saved.record["levels"]) if saved.record.get("levels") else Expected.of_values(values)
    has_pictures = saved.record.get("has_pictures", not saved.record["is_wide"])
    levels = levels_of(images, range(len(images)), with_pictures=not has_pictures or new_range is not None)

    # A measured range leaves 8-bit files as they are, and nothing says which of its numbers their white stands for.
    pictures = {index for index, level in levels.items() if level.is_eight_bit and values.range and level.unit != 1}
    misfits = expected.misfits({index: level for index, level in levels.items() if index not in pictures})
    if not has_pictures:
        misfits = sorted({*misfits, *pictures})

    if new_range is not None:
        given = values._replace(range=new_range, eight_bit=True)
        fitting = levels.keys() - misfits
        for index in range(len(images)):
            if index not in fitting or expected.admits(_converted(levels[index], given, values)):
                images.own_readings[index] = saved.reading._replace(values=given)
    elif misfits:
        likely = _likely_range([levels[index] for index in misfits], expected, values)
        raise UserError(
            f"{len(misfits)} of the {len(images)} new images have numbers in another range than the head's own: "
            f"{images.path(misfits[0])} has {levels[misfits[0]]}. Give the numbers that stand for the ends of the "
            f"head's range, which seem to be --new_range {likely}. If they are only darker or brighter, give "
            f"{_as_text(values.range or ((0, levels[misfits[0]].unit),))}."
        )
    without_highlights = expected._replace(middle=0)
    return {
        images.stems[index]
        for index, level in levels.items()
        if index not in images.own_readings
        and index not in pictures
        and not (without_highlights.admits(level) or level.begins_at(expected.floor))
    }


def _converted(level: Level, given: Values, labelled: Values) -> Level:
    """Return the level that a file in the ``given`` range would have in the ``labelled`` one."""
    given_low, given_high = ends_of(given)
    low, high = ends_of(labelled)
    gain = (high - low) / (given_high - given_low)
    numbers = (low + (number * level.unit - given_low) * gain for number in level[:4])
    return Level._make((*numbers, False, 1))


def _likely_range(levels: Sequence[Level], expected: Expected, labelled: Values) -> str:
    """Return the labelled range times the power of two that makes the files about as bright as the labelled ones."""
    magnitude = statistics.median_low(level.magnitude * level.unit for level in levels)
    factor = 2 ** round(math.log2(magnitude / expected.typical))
    if labelled.range is None:
        return _as_text(((0, factor - 1 if factor >= 2**8 else factor),))
    return _as_text(tuple((low * factor, high * factor) for low, high in labelled.range))


def _as_text(pairs: Pairs) -> str:
    """Return a range as it is typed in a shell, without spaces. One pair stands for all channels if they agree."""
    numbers = [[float(f"{number:.6g}") for number in pair] for pair in pairs]
    text = json.dumps(numbers[0] if len(set(pairs)) == 1 else numbers, separators=(",", ":"))
    return shlex.quote(text.replace(".0,", ",").replace(".0]", "]"))
