"""What is kept of the images that a model's masks were fitted on, as plain data."""

from collections.abc import Sequence
from typing import Any

from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.contents import content_digest
from dclfw.data.files.levels import Expected, levels_of
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.image_set import ImageSet

_LEVELLED_FILES = 64


def numbers_record(source: FileSource, images: ImageSet) -> dict[str, Any]:
    """Return what a head must know of the numbers in its ``source``, to tell new images in another range."""
    is_wide = images.sample.is_wide
    indices = evenly_spaced(len(source), len(source) if is_wide else _LEVELLED_FILES)
    levels = list(levels_of(source, indices, with_pictures=True).values())
    in_range = [level for level in levels if level.unit == 1 or not images.reading.values.range]
    return {
        "is_wide": is_wide,
        "has_pictures": not is_wide or any(level.is_eight_bit for level in levels),
        "levels": list(Expected.of_files(in_range)) if in_range else None,
    }


def labels_record(
    source: FileSource, images: ImageSet, classes: Sequence[int], sizes: Sequence[Sequence[int]]
) -> dict[str, Any]:
    """Return what is needed to read new images as the labelled ``source``, and to write masks like its own."""
    names = source.class_names
    learned = {*classes, images.folder.ignore_index}
    return {
        "classes": [{"index": index, "name": names.get(index, "")} for index in classes],
        "unlabelled_classes": [name for index, name in names.items() if index not in learned],
        "labelled": len(source),
        "fitted_on": [content_digest(source, index) for index in range(len(source))],
        "sizes": [list(size) for size in sizes],
        "colors": _colors(source),
        "ignore_index": images.folder.ignore_index,
        **numbers_record(source, images),
    }


def _colors(source: FileSource) -> dict[str, int]:
    """Return each class's first color, if the masks are in color."""
    masks = source.mask_set()
    if not masks or not masks.format.colors:
        return {}
    return {str(index): color for color, index in reversed(masks.format.colors.classes.items())}
