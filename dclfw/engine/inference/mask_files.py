"""The masks, confidences, overlays and legend that ``predict`` writes."""

import math
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from matplotlib.figure import Figure
from torch import Tensor

from dclfw.base.files import remove_own
from dclfw.core.pixel_values import filled
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.inference.labelled_pieces import mark_nodata
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.pictures.canvas import save
from dclfw.pictures.classes import PALETTE, add_legend
from dclfw.prediction import outputs
from dclfw.prediction.head import MaskHead
from dclfw.prediction.saved import SavedHead

HEAD = "head.safetensors"
"""The name of the head's file."""

_LARGEST_8_BIT = 2**8 - 1
_LARGEST_16_BIT = 2**16 - 1
_LEGEND_COLUMNS = 5


def mask_path(out: ResultsFolder, stem: str) -> Path:
    """Return the file of an image's mask."""
    return out.path / "masks" / f"{stem}.png"


def confidence_path(out: ResultsFolder, stem: str) -> Path:
    """Return the file of the confidence in an image's mask."""
    return out.path / "confidence" / f"{stem}.png"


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
    classes = saved.head.classes
    nodata = nodata_label(saved)
    needs_16_bits = max(int(classes.max()), nodata or 0) > _LARGEST_8_BIT
    for stem, image in out.pending(images, lambda stem: mask_path(out, stem), "Predicting", accepts_edits=True):
        if stem in maps and isinstance(saved.head, MaskHead):
            labels, confidence = saved.head.classify([maps[stem]], image.shape[1], image.shape[2])
        else:
            labels, confidence = saved.head.predict(encoder, filled(image), scales.get(stem, 1))
        outputs.write_overlay(_overlay_path(out, stem), image, labels, classes)
        if not saved.is_of_clusters:  # whose cosines are no probabilities
            outputs.write_confidence(confidence_path(out, stem), mark_nodata(confidence, image, 0))
        if nodata is not None:
            labels = mark_nodata(labels, image, nodata)
        # The mask comes last, because an image that has one counts as finished.
        outputs.write_mask(mask_path(out, stem), labels, saved.record["colors"], needs_16_bits)
    for stem in out.former_stems(images, lambda stem: mask_path(out, stem)):
        remove_own(mask_path(out, stem))
        remove_own(_overlay_path(out, stem))
        remove_own(confidence_path(out, stem))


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
