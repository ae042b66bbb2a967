"""Scoring the masks that ``predict`` has written, where their images have true ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError, log
from dclfw.base.files import is_users
from dclfw.core.geometry import IGNORE
from dclfw.data.discovery.words import IMAGE, MASK, words_of
from dclfw.data.files import decode, parts
from dclfw.data.files.contents import content_digest
from dclfw.data.files.parts import Part
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.layouts.new_images import MASKS_LEFT_OUT, NewImages
from dclfw.data.masks.color_map import ColorMap
from dclfw.data.masks.stored import WHITE
from dclfw.engine.inference.mask_files import mask_path, nodata_label
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.metrics.scores.probe import stacked_counts
from dclfw.metrics.scores.whole_masks import MaskScores, counts_of, scores_of
from dclfw.prediction.saved import SavedHead

_FOLDERS_UP = 2  # from images/val, say, to the folder that holds masks/val too


def score_masks(
    saved: SavedHead, images: NewImages, labelled: Sequence[FileSource], out: ResultsFolder
) -> MaskScores | None:
    """Score the masks of the images that have true ones, among the ``labelled`` or in their own folder.

    An image that the head was fitted on is left out, and so is a mask that the user has changed.
    """
    fitted_on = saved.record.get("fitted_on")
    if fitted_on is None:
        return None
    places = {images.path(index).resolve(): index for index in range(len(images))}
    found = list(_with_masks(labelled, places)) or list(_with_masks(_own_sources(saved, images), places))
    pairs = {(index, parts.split(source.path(place))[1].cell): (source, place) for index, source, place in found}
    is_own = cache(lambda path: path.is_file() and not is_users(path))
    counts: dict[int, list[Tensor]] = defaultdict(list)
    for (index, cell), (source, place) in pairs.items():
        path = mask_path(out, images.stems[index])
        if not is_own(path) or content_digest(source, place) in fitted_on:
            continue
        try:
            counts[index].append(_counts(saved, Part(cell=cell).of(path), source.labels(place)))
        except UserError as error:
            log.warning("The masks are not scored against the true ones. %s", error)
            return None
    return scores_of({index: stacked_counts(counts[index]).sum(dim=0) for index in sorted(counts)}, images)


def _with_masks(sources: Sequence[FileSource], places: Mapping[Path, int]) -> Iterator[tuple[int, FileSource, int]]:
    """Yield the index of a new image, a source and a place there, for each mask of such an image or of its windows."""
    names = {parts.file_of(path).name for path in places}  # which saves resolving every path
    for source in sources:
        for place in source.with_masks().tolist():
            file, part = parts.split(source.path(place))
            if (file.name in names or file.is_symlink()) and (path := Part(part.plane).of(file.resolve())) in places:
                yield places[path], source, place


def _own_sources(saved: SavedHead, images: NewImages) -> list[FileSource]:
    """Return the splits of the set that the new images are part of, if its masks can be read as the labelled ones."""
    root = images.root.resolve()
    if MASKS_LEFT_OUT not in images.left_out:
        named = [folder for folder in [root, *root.parents][:_FOLDERS_UP] if _is_called(folder, IMAGE)]
        if not named or not _has_mask_folder(named[0].parent):
            return []
        root = named[0].parent
    for train_images in (None, "."):  # a set that has only val or test must be named as a whole
        folder = Folder(str(root), saved.record["ignore_index"], train_images=train_images, pages=images.pages)
        with suppress(UserError):  # nobody has asked for these masks, so their faults stop nothing
            return [source for source in ImageSet(folder).layout.all_images() if _has_the_same_classes(source, saved)]
    return []


def _is_called(folder: Path, words: frozenset[str]) -> bool:
    return bool(words.intersection(words_of(folder.name)))


def _has_mask_folder(parent: Path) -> bool:
    with suppress(OSError):
        return any(_is_called(entry, MASK) and entry.is_dir() for entry in parent.iterdir())
    return False


def _has_the_same_classes(source: FileSource, saved: SavedHead) -> bool:
    """Tell whether a class has the same number in a source as in the head, as far as names and colors show."""
    masks = source.mask_set()
    if masks and masks.format.two_classes != (saved.head.classes.tolist() == [0, WHITE]):
        return False
    colors = masks.format.colors.classes if masks and masks.format.colors else {}
    if any(colors.get(color) != int(index) for index, color in saved.record["colors"].items()):
        return False
    named = [row for row in saved.record["classes"] if row["name"] and row["index"] in source.class_names]
    return all(source.class_names[row["index"]] == row["name"] for row in named)


def _counts(saved: SavedHead, path: Path, labels: Tensor) -> Tensor:
    """Return the ``class_counts`` of a mask's file. Pixels without data do not count."""
    numbers = np.moveaxis(decode.read_own_numbers(path).numbers, 0, -1)
    if numbers.shape[-1] == 1:
        numbers = numbers[..., 0]
    if saved.record["colors"]:
        classes = {color: int(index) for index, color in saved.record["colors"].items()}
        numbers = ColorMap(path, classes, {}).decode(numbers, path)
    predicted = torch.from_numpy(numbers.astype(np.int32))
    if (nodata := nodata_label(saved)) is not None:
        labels = labels.masked_fill(predicted == nodata, IGNORE)
    return counts_of(predicted, labels)
