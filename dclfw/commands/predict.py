"""``dclfw predict``: masks for new images, from a backbone and a few labelled ones."""

import math
from pathlib import Path
from typing import Any

from dclfw.base.devices import device_of, full_precision
from dclfw.base.errors import UserError, check_range, log
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.data.files.ranges import Pairs, checked_pairs
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.layouts.image_set import Folder
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.arguments import load_model, only_options, split_folder
from dclfw.engine.inference.estimate import estimate_line, holds, scale_line
from dclfw.engine.inference.labelled_images import LabelledImages
from dclfw.engine.inference.mask_files import mask_path, write_legend, write_masks
from dclfw.engine.inference.model_code import model_code
from dclfw.engine.inference.new_ranges import choose_readings
from dclfw.engine.inference.new_scales import Taken, choose_scales
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.options.commands import PredictOptions
from dclfw.prediction.saved import SavedHead
from dclfw.prediction.scales import LARGEST_SCALE
from dclfw.reports.formatting import as_text, defined, printable
from dclfw.weights.load import Model, fingerprint_of

_HEAD = "head.safetensors"
_LEGEND = "legend.png"
_OUTPUTS = ("masks/", "overlays/", _HEAD, _LEGEND)


@job()
@full_precision()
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
    load_plugins(request.plugins)
    folder, rest = split_folder(request)
    options = only_options(rest, PredictOptions, "predict")
    if options.scale is not None:
        check_range("--scale", options.scale, 0, LARGEST_SCALE, open_low=True)
    if (options.head is None) == (folder.root is None):
        raise UserError("predict needs either images with masks, as --data.root DIR, or a saved head, as --head FILE.")
    if options.head is None:
        return _with_labelled_images(model, options, folder)
    if options.labels or folder != Folder():
        raise UserError(
            "A saved head reads images as it was fitted. Leave out --labels and the --data flags. For new images in "
            "another range of numbers, give --new_range."
        )
    return _with_saved_head(model, options, Path(options.head).expanduser())


def _with_labelled_images(model: Model, options: PredictOptions, folder: Folder) -> Result:
    out = ResultsFolder(options, "predict")
    labelled = LabelledImages(folder, options.labels)
    new_images = NewImages(out.images, {out.path.resolve() / _LEGEND, *labelled.mask_files()})
    encoder, description = _load(model, options)
    labelled.read_for(encoder)

    identity = {"model": fingerprint_of(encoder), "labels": labelled.digest()}
    source = _source(identity, options, encoder, out)
    with out.writing(source, _OUTPUTS):
        saved = _earlier_head(out, identity)
        if saved is None:
            saved = labelled.fit(encoder, out.skipped, {**identity, "description": description})
        taken = _write(encoder, saved, new_images, options, out, source)
    out.skipped.check(len(new_images) + len(labelled), options.max_unreadable)
    return _result(saved, new_images, taken, options, out)


def _with_saved_head(model: Model, options: PredictOptions, path: Path) -> Result:
    out = ResultsFolder(options, "predict")
    new_images = NewImages(out.images, {out.path.resolve() / _LEGEND})
    encoder, _ = _load(model, options)
    saved = SavedHead.load(path / _HEAD if path.is_dir() else path)
    if saved.record["model"] != fingerprint_of(encoder):
        raise UserError(f"{path} was fitted on another model: {saved.record['description']}. Give that as MODEL.")
    if not saved.suits(encoder):
        raise UserError(
            f"{path} was fitted on these weights, but the model's code has changed and gives other features. "
            "Fit the head again, with --data.root."
        )

    source = _source({"model": saved.record["model"], "labels": saved.record["labels"]}, options, encoder, out)
    with out.writing(source, _OUTPUTS):
        taken = _write(encoder, saved, new_images, options, out, source)
    out.skipped.check(len(new_images), options.max_unreadable)
    return _result(saved, new_images, taken, options, out)


def _source(identity: dict[str, Any], options: PredictOptions, encoder: Encoder, out: ResultsFolder) -> dict[str, Any]:
    """Return all that the masks depend on, besides the new images."""
    return {**identity, **model_code(encoder, out), "--scale": options.scale, "--new_range": _new_range(options)}


def _new_range(options: PredictOptions) -> Pairs | None:
    return None if options.new_range is None else checked_pairs(options.new_range, "--new_range")


def _load(model: Model, options: PredictOptions) -> tuple[Encoder, str]:
    """Return a MODEL's encoder on the chosen device, and its description."""
    device = device_of(options.accelerator)
    loaded = load_model(model, options)
    log.info("Loaded %s.", loaded.description)
    return loaded.encoder.to(device), loaded.description


def _earlier_head(out: ResultsFolder, identity: dict[str, Any]) -> SavedHead | None:
    """Return the head that an earlier call has left in the folder, if it has the same model and labels."""
    if not (out.path / _HEAD).is_file():
        return None
    saved = SavedHead.load(out.path / _HEAD)
    is_same = all(saved.record.get(key) == value for key, value in identity.items())
    return saved if is_same else None


def _write(
    encoder: Encoder,
    saved: SavedHead,
    new_images: NewImages,
    options: PredictOptions,
    out: ResultsFolder,
    source: dict[str, Any],
) -> dict[str, Taken]:
    """Write the head, its legend and the masks, and return how each image was taken.

    A refusal comes before anything is written, so that the same folder takes the command with the flag added.
    """
    too_bright = choose_readings(new_images, saved, _new_range(options))
    taken = choose_scales(encoder, saved, new_images, options.scale, out.path, source)
    taken |= {stem: taken[stem]._replace(is_like=False) for stem in too_bright & taken.keys()}
    saved.save(out.path / _HEAD)
    write_legend(out.path / _LEGEND, saved)
    write_masks(encoder, saved, new_images, {stem: image.scale for stem, image in taken.items()}, out)
    return taken


def _result(
    saved: SavedHead, new_images: NewImages, taken: dict[str, Taken], options: PredictOptions, out: ResultsFolder
) -> Result:
    record = saved.record
    scores = defined(record["scores"])
    classes = record["classes"]
    if not holds(taken):
        scores = dict.fromkeys(scores)
        classes = [{**row, "iou": math.nan} for row in classes]
    origin = "as given"
    if options.scale is None:
        origin = "as their content shows" if saved.gauge else "because this head cannot measure scales"
    written = sum(mask_path(out, stem).is_file() for stem in new_images.stems)
    rows = [[str(row["index"]), printable(row["name"]), as_text(row["iou"])] for row in classes]
    summary = [
        [["class", "name", "estimated IoU"], *rows],
        estimate_line(record, taken),
        scale_line(taken, origin),
        f"{written} of {len(new_images)} images have a mask in {out.path / 'masks'}, "
        "and a picture in overlays beside it.",
        f"To use the head again without the labelled images, give --head {out.path / _HEAD}",
    ]
    if out.kept:
        summary.append(f"{len(out.kept)} of these masks are your own and were left as they are, such as {out.kept[0]}")
    unlabelled = record["unlabelled_classes"]
    if unlabelled:
        names = ", ".join(map(printable, unlabelled))
        summary.append(f"No labelled pixel has these classes, so they are never predicted: {names}.")
    details = {
        "model": record["description"],
        **scores,
        "classes": classes,
        "out": str(out.path),
        "labelled": record["labelled"],
        "images": written,
        "scales": {stem: image.scale for stem, image in taken.items()},
        "unlike": [stem for stem, image in taken.items() if not image.is_like],
        "kept": [str(path) for path in out.kept],
        "unlabelled_classes": unlabelled,
        "left_out": new_images.left_out,
        SKIPPED: len(out.skipped.reasons),
    }
    return Result(out.path, scores, details, summary)
