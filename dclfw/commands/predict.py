"""Masks for new images, from a backbone and a few labelled ones."""

import hashlib
import math
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from tqdm import tqdm

from dclfw.base.errors import UnreadableImageError, UserError, check_range, log
from dclfw.base.spacing import evenly_spaced
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import filled
from dclfw.data.files import ranges
from dclfw.data.files.fingerprint import file_mark
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.layouts.image_set import Folder, ImageSet
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.arguments import folder_of, model_loader
from dclfw.engine.results import Result
from dclfw.engine.results_folder import ResultsFolder
from dclfw.engine.scope import job
from dclfw.metrics.probe import class_ious, pooled_scores
from dclfw.pictures.canvas import save
from dclfw.pictures.classes import PALETTE, add_legend
from dclfw.prediction import outputs
from dclfw.prediction.head import cross_validate, example_of, fit_head, folds_for, tilings_for
from dclfw.prediction.saved import SavedHead
from dclfw.reports.formatting import as_text, defined, printable
from dclfw.weights.load import Model, fingerprint_of

_HEAD = "head.safetensors"
_MOST_LABELLED, _MOST_VALUES = 512, 2**29


@job()
def predict(
    model: Model, overrides: Overrides = None, *, images: PathLike | None = None, out: PathLike | None = None
) -> Result:
    """Fit a light head on labelled images, and write a mask for each new one. The same call goes on where it stopped.

    Args:
        model: Any MODEL. It stays frozen.
        overrides: "data.root" for the labelled images, or "head" for a saved head, and the command's other flags.
        images: A new image, or a folder of them.
        out: Where ``masks``, ``overlays`` and the head are written.
    """
    request = Request.of((), overrides, images=images, out=out)
    load, task, labelled = model_loader(model, request), ResultsFolder(request, "predict"), ImageSet(folder_of(request))
    given, count = request.take("head", str), request.take("labels", int)
    request.refuse_the_rest("predict")
    if (given is None) == (labelled.folder.root is None):
        raise UserError("predict needs either images with masks, as --data.root DIR, or a saved head, as --head FILE.")
    if given and (count or labelled.folder != Folder()):
        raise UserError("A saved head reads images as it was fitted. Leave out --labels and the --data flags.")
    source = None if given else _labelled(labelled, count)
    known = {task.out.resolve() / "legend.png", *(() if given else _mask_files(labelled))}
    new, loaded = NewImages(task.images, known), load()
    encoder, identity = loaded.encoder.to(task.device), {"model": fingerprint_of(loaded.encoder)}
    log.info("Loaded %s.", loaded.description)
    if source is None:
        saved = SavedHead.load(path / _HEAD if (path := Path(given).expanduser()).is_dir() else path)
        if saved.record["model"] != identity["model"]:
            raise UserError(f"{given} was fitted on another model: {saved.record['description']}. Give that as MODEL.")
        identity["labels"] = saved.record["labels"]
    else:
        labelled.read([source], encoder.values, encoder.in_channels)
        labelled.announce()
        identity["labels"] = _digest(source, labelled)
    with task.writing(identity, ["masks/", "overlays/", _HEAD, "legend.png"]):
        if source is not None:
            kept = SavedHead.load(task.out / _HEAD) if (task.out / _HEAD).is_file() else None
            is_kept = kept is not None and identity.items() <= kept.record.items()
            record = {**identity, "description": loaded.description}
            saved = kept if kept and is_kept else _fit(encoder, source, labelled, task, record)
        saved.save(task.out / _HEAD)
        _write_legend(task.out / "legend.png", saved)
        new.reading = saved.reading
        if (ranges.sample_of(new, saved.reading.channels or 3, None).numbers.numel() > 0) != saved.record["is_wide"]:
            log.warning("Of the labelled and the new images, only one kind has 8 bits. Their brightness may differ.")
        _write_masks(encoder, saved, new, task)
    task.skipped.check(len(new) + len(source or ()), task.most_unreadable)
    return _result(saved, new, task)


def _labelled(images: ImageSet, count: int | None) -> FileSource:
    """Return the training images that have masks, or ``count`` of them: those of ``evaluate``'s first draw."""
    train = images.layout.images("train")
    if train is None or (source := train.masked_part()) is None:
        raise UserError(f"{images.layout.root} has no training images with masks. `dclfw data` shows what is there.")
    if count is not None:
        check_range("--labels", count, 1, len(source))
        source = Subset(source, np.sort(np.random.default_rng((0, 0)).choice(len(source), count, replace=False)))
    if len(source) > _MOST_LABELLED:
        log.warning("The head is fitted on %d of the %d labelled images, evenly spaced.", _MOST_LABELLED, len(source))
        source = Subset(source, evenly_spaced(len(source), _MOST_LABELLED))
    return source


def _mask_files(images: ImageSet) -> set[Path]:
    sources = filter(None, map(images.layout.images, ("train", "val", "test")))
    return {path.resolve() for own in sources for index in own.with_masks().tolist() if (path := own.label_file(index))}


def _digest(source: FileSource, images: ImageSet) -> str:
    """Return what changes with the labelled images, their masks, and how either is read."""
    mark = cache(lambda path: file_mark(path) if path and path.is_file() else None)  # one file may hold all labels
    marks = [(mark(source.path(index)), mark(source.label_file(index))) for index in range(len(source))]
    settings = images.reading, images.folder.ignore_index, _colors(source), dict(source.class_names)
    return hashlib.sha256(repr((marks, settings)).encode()).hexdigest()[:16]


def _colors(source: FileSource) -> dict[str, int]:
    """Return each class's first color, if the masks are in color."""
    table = masks.format.colors if (masks := source.mask_set()) else None
    return {str(index): color for color, index in reversed(table.classes.items())} if table else {}


def _fit(
    encoder: Encoder, source: FileSource, images: ImageSet, task: ResultsFolder, record: dict[str, Any]
) -> SavedHead:
    sizes = {}
    for index in range(len(source)):
        try:
            sizes[index] = source.picture(index).size[::-1]
        except UnreadableImageError as error:
            task.skipped.add([str(error)])
    tilings, examples = tilings_for([*sizes.values()] or [(1, 1)]), []
    values = encoder.channels[encoder.level_near(16)] * sum(
        math.prod(own.grid(*size)) for own in tilings for size in sizes.values()
    )
    indices = [*sizes]
    indices = [
        indices[place] for place in evenly_spaced(len(sizes), max(2, len(sizes) * _MOST_VALUES // max(1, values)))
    ]
    if len(indices) < len(sizes):
        log.warning(
            "Only %d of the %d labelled images are used, as their features take 2 GB.", len(indices), len(sizes)
        )
    for index in tqdm(indices, "Encoding the labelled images", unit="image"):
        try:
            image, labels = source.picture(index).decode(1), source.labels(index)
        except UnreadableImageError as error:
            task.skipped.add([str(error)])
        else:
            examples.append(example_of(encoder, tilings, filled(image), _without_nodata(labels, image, IGNORE)))
    if not examples:
        raise UserError(f"None of the images in {images.layout.root} can be read with its mask.")
    head, counts = fit_head(examples, tilings), cross_validate(examples, tilings)
    ious = dict(enumerate(class_ious(counts).tolist()))
    classes = [
        {"index": index, "name": source.class_names.get(index, ""), "iou": ious.get(index, math.nan)}
        for index in head.classes.tolist()
    ]
    scores = {f"cross_validation/{key}": value for key, value in pooled_scores(counts).items()}
    record |= {"classes": classes, "scores": scores, "labelled": len(examples), "colors": _colors(source)}
    record["is_wide"] = images.sample.numbers.numel() > 0
    return SavedHead(head, images.reading, {**record, "ignore_index": images.folder.ignore_index})


def _write_masks(encoder: Encoder, saved: SavedHead, new: NewImages, task: ResultsFolder) -> None:
    classes, colors, ignored = saved.head.classes, saved.record["colors"], saved.record["ignore_index"]
    can_mark = ignored is not None and 0 <= ignored < 2**16 and ignored not in classes and not colors
    is_wide = max(int(classes.max()), ignored if can_mark else 0) > 255
    for stem, image in task.pending(new, lambda stem: task.out / "masks" / f"{stem}.png", "Predicting"):
        labels = saved.head.predict(encoder, filled(image), task.scale)
        outputs.write_overlay(task.out / "overlays" / f"{stem}.jpg", image, labels, classes)
        labels = _without_nodata(labels, image, ignored) if can_mark else labels
        outputs.write_mask(task.out / "masks" / f"{stem}.png", labels, colors, is_wide)  # last, as it marks it as done


def _without_nodata(labels: torch.Tensor, image: torch.Tensor, value: int) -> torch.Tensor:
    return labels.masked_fill(image[0].isnan(), value) if image.is_floating_point() else labels


def _write_legend(path: Path, saved: SavedHead) -> None:
    rows = math.ceil(min(len(saved.head.classes), len(PALETTE)) / 5)
    figure = Figure(figsize=(10, 0.3 + 0.25 * rows), layout="constrained")
    add_legend(figure, saved.head.classes.numpy(), {row["index"]: row["name"] for row in saved.record["classes"]})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        save(figure, path)


def _result(saved: SavedHead, new: NewImages, task: ResultsFolder) -> Result:
    record, scores = saved.record, defined(saved.record["scores"])
    written = sum((task.out / "masks" / f"{stem}.png").is_file() for stem in new.stems)
    estimate = "There is no estimate of the mIoU, because that takes two labelled images."
    if (miou := scores["cross_validation/miou"]) is not None:
        estimate = (
            f"The estimated mIoU is {miou:.3f}, by {folds_for(record['labelled'])}-fold cross-validation on the "
            f"{record['labelled']} labelled images. It holds for new images that are like those."
        )
    rows = [[str(row["index"]), printable(row["name"]), as_text(row["iou"])] for row in record["classes"]]
    summary = [
        [["class", "name", "estimated IoU"], *rows],
        estimate,
        f"{written} of {len(new)} images have a mask in {task.out / 'masks'}, and a picture in overlays beside it.",
        f"To use the head again without the labelled images, give --head {task.out / _HEAD}",
    ]
    details = {"model": record["description"], **scores, "classes": record["classes"], "out": str(task.out)}
    details |= {"labelled": record["labelled"], "images": written, "left_out": new.left_out}
    return Result(task.out, scores, {**details, SKIPPED: len(task.skipped.reasons)}, summary)
