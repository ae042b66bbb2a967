"""The masks, confidences, overlays and legend that ``predict`` writes."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from types import MappingProxyType

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from dclfw.base.errors import UnreadableImageError
from dclfw.base.files import remove_own
from dclfw.core.pixel_values import filled
from dclfw.data.files import decode, parts
from dclfw.data.files.georeference import place_of
from dclfw.data.files.large_image import LargeImage
from dclfw.data.files.parts import Box
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.inference.labelled_pieces import mark_nodata
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.pictures.canvas import save
from dclfw.pictures.classes import PALETTE, add_legend
from dclfw.prediction import outputs
from dclfw.prediction.head import MaskHead
from dclfw.prediction.large import predicted
from dclfw.prediction.saved import SavedHead
from dclfw.prediction.tiff_outputs import write_like, write_stack

HEAD = "head.safetensors"
"""The name of the head's file."""
STACKS = "stacks"
"""The folder in which the masks of a stack's planes are one file."""

_LARGEST_8_BIT = 2**8 - 1
_LARGEST_16_BIT = 2**16 - 1
_LEGEND_COLUMNS = 5


def mask_path(out: ResultsFolder, stem: str) -> Path:
    """Return the file of an image's mask."""
    return out.path / "masks" / f"{stem}{_ending(out, stem)}"


def confidence_path(out: ResultsFolder, stem: str) -> Path:
    """Return the file of the confidence in an image's mask."""
    return out.path / "confidence" / f"{stem}{_ending(out, stem)}"


def choose_formats(images: NewImages, out: ResultsFolder) -> None:
    """Note which images get TIFFs."""
    place_in = cache(place_of)
    for index, stem in enumerate(images.stems):
        with suppress(UnreadableImageError):  # which is reported when its mask is due
            if images.large(index) or place_in(parts.file_of(images.path(index))):
                out.tiff_stems.add(stem)


def _ending(out: ResultsFolder, stem: str) -> str:
    return ".tif" if stem in out.tiff_stems else ".png"


def write_masks(
    encoder: Encoder,
    saved: SavedHead,
    images: NewImages,
    scales: Mapping[str, float],
    out: ResultsFolder,
    maps: Mapping[str, Tensor] = MappingProxyType({}),
) -> None:
    """Write the results of each image that has no mask yet, at the scale that its stem has in ``scales``.

    An image whose stem is in ``maps`` has its features (D, h, w) there, for a head of one scale, and is not encoded.
    """
    for index, image in out.pending(images, partial(mask_path, out), "Predicting", accepts_edits=True):
        stem = images.stems[index]
        if isinstance(image, LargeImage):
            with predicted(saved.head, encoder, image, scales.get(stem, 1), out.path) as found:
                small = torch.from_numpy(found.labels[:: found.step, :: found.step].astype(np.int32))
                outputs.write_overlay(_overlay_path(out, stem), found.overview, small, saved.head.classes)
                _write_pixels(saved, found.under, image.path, stem, out)
            continue
        if stem in maps and isinstance(saved.head, MaskHead):
            labels, confidence = saved.head.classify([maps[stem]], image.shape[1], image.shape[2])
        else:
            labels, confidence = saved.head.predict(encoder, filled(image), scales.get(stem, 1))
        outputs.write_overlay(_overlay_path(out, stem), image, labels, saved.head.classes)
        under = partial(_under, labels.numpy(), mark_nodata(confidence, image, 0).numpy())
        _write_pixels(saved, under, images.path(index), stem, out)
    for stem in out.former_stems(images, partial(mask_path, out)):
        remove_own(_overlay_path(out, stem))
        for folder, ending in product(("masks", "confidence"), (".png", ".tif")):
            remove_own(out.path / folder / f"{stem}{ending}")
    _write_stacks(images, out)


def _under(labels: np.ndarray, confidence: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    return labels[box], confidence[box]


def _write_pixels(
    saved: SavedHead, under: Callable[[Box], tuple[np.ndarray, np.ndarray]], image: Path, stem: str, out: ResultsFolder
) -> None:
    """Write an image's confidence and mask, given both ``under`` any box. A confidence of 0 marks no data."""
    nodata = nodata_label(saved)
    dtype = np.uint16 if max(int(saved.head.classes.max()), nodata or 0) > _LARGEST_8_BIT else np.uint8
    colors = outputs.color_table(saved.record["colors"])

    def mask_in(box: Box) -> np.ndarray:
        labels, confidence = under(box)
        if colors is not None:
            return colors[labels]
        return labels.astype(dtype) if nodata is None else np.where(confidence, labels.astype(dtype), dtype(nodata))

    def write(path: Path, pixels_in: Callable[[Box], np.ndarray], mark: int | None) -> None:
        if stem in out.tiff_stems:
            write_like(path, image, pixels_in, mark)
        else:
            outputs.write_picture(path, pixels_in(Box(slice(None), slice(None))))

    if not saved.is_of_clusters:  # whose cosines are no probabilities
        write(confidence_path(out, stem), lambda box: under(box)[1], 0)
    write(mask_path(out, stem), mask_in, nodata)  # it comes last, because an image that has one counts as finished


def _write_stacks(images: NewImages, out: ResultsFolder) -> None:
    """Join the masks of each stack whose planes all have one of the same size."""
    by_stack: dict[str, dict[str, Path]] = defaultdict(dict)
    for index, stem in enumerate(images.stems):
        if plane := parts.split(images.path(index))[1].plane:
            by_stack[stem.rpartition("/")[0]][plane] = mask_path(out, stem)
    for stem, masks in by_stack.items():
        with suppress(UnreadableImageError):  # the planes that have no mask have been reported
            if len(set(map(decode.upright_size, masks.values()))) == 1:
                out.make_subfolder(STACKS)
                write_stack(out.path / STACKS / f"{stem}.tif", list(masks), list(masks.values()))


def write_legend(path: Path, saved: SavedHead) -> None:
    """Write a picture of the classes' colors in the overlays."""
    rows = math.ceil(min(len(saved.head.classes), len(PALETTE)) / _LEGEND_COLUMNS)
    figure = Figure(figsize=(10, 0.3 + 0.25 * rows), layout="constrained")
    names = {row["index"]: row["name"] for row in saved.record["classes"]}
    add_legend(figure, saved.head.classes.numpy(), names)
    save(figure, path)


def _overlay_path(out: ResultsFolder, stem: str) -> Path:
    return out.path / "overlays" / f"{stem}.jpg"


def nodata_label(saved: SavedHead) -> int | None:
    """Return the mask value of pixels without data: the ignored value, if a mask can hold it and it is no class."""
    ignored = saved.record["ignore_index"]
    if ignored is None or not 0 <= ignored <= _LARGEST_16_BIT:
        return None
    if ignored in saved.head.classes or saved.record["colors"]:
        return None
    return ignored
