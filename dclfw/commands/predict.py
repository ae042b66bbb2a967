"""``dclfw predict``: masks for new images, from a backbone and a few labelled ones."""

from pathlib import Path
from typing import Any

from dclfw.base.devices import device_of
from dclfw.base.errors import UserError, log
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.data.files import ranges
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.layouts.image_set import Folder
from dclfw.data.layouts.new_images import NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.arguments import load_model, only_options, split_folder
from dclfw.engine.inference.labelled_images import LabelledImages
from dclfw.engine.inference.mask_files import mask_path, write_legend, write_masks
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.options.commands import PredictOptions
from dclfw.prediction.head import folds_for
from dclfw.prediction.saved import SavedHead
from dclfw.reports.formatting import as_text, defined, printable
from dclfw.weights.load import Model, fingerprint_of

_HEAD = "head.safetensors"
_LEGEND = "legend.png"
_OUTPUTS = ("masks/", "overlays/", _HEAD, _LEGEND)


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
    load_plugins(request.plugins)
    folder, rest = split_folder(request)
    options = only_options(rest, PredictOptions, "predict")
    if (options.head is None) == (folder.root is None):
        raise UserError("predict needs either images with masks, as --data.root DIR, or a saved head, as --head FILE.")
    if options.head is None:
        return _with_labelled_images(model, options, folder)
    if options.labels or folder != Folder():
        raise UserError("A saved head reads images as it was fitted. Leave out --labels and the --data flags.")
    return _with_saved_head(model, options, Path(options.head).expanduser())


def _with_labelled_images(model: Model, options: PredictOptions, folder: Folder) -> Result:
    out = ResultsFolder(options, "predict")
    labelled = LabelledImages(folder, options.labels)
    new_images = NewImages(out.images, {out.path.resolve() / _LEGEND, *labelled.mask_files()})
    encoder, description = _load(model, options)
    labelled.read_for(encoder)

    identity = {"model": fingerprint_of(encoder), "labels": labelled.digest()}
    with out.writing(identity, _OUTPUTS):
        saved = _earlier_head(out, identity)
        if saved is None:
            saved = labelled.fit(encoder, out.skipped, {**identity, "description": description})
        _write(encoder, saved, new_images, out)
    out.skipped.check(len(new_images) + len(labelled), options.max_unreadable)
    return _result(saved, new_images, out)


def _with_saved_head(model: Model, options: PredictOptions, path: Path) -> Result:
    out = ResultsFolder(options, "predict")
    new_images = NewImages(out.images, {out.path.resolve() / _LEGEND})
    encoder, _ = _load(model, options)
    saved = SavedHead.load(path / _HEAD if path.is_dir() else path)
    if saved.record["model"] != fingerprint_of(encoder):
        raise UserError(f"{path} was fitted on another model: {saved.record['description']}. Give that as MODEL.")

    identity = {"model": saved.record["model"], "labels": saved.record["labels"]}
    with out.writing(identity, _OUTPUTS):
        _write(encoder, saved, new_images, out)
    out.skipped.check(len(new_images), options.max_unreadable)
    return _result(saved, new_images, out)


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


def _write(encoder: Encoder, saved: SavedHead, new_images: NewImages, out: ResultsFolder) -> None:
    """Write the head and its legend, have the new images read as the labelled ones were, and write their masks."""
    saved.save(out.path / _HEAD)
    write_legend(out.path / _LEGEND, saved)
    new_images.reading = saved.reading
    sample = ranges.sample_of(new_images, saved.reading.channels or 3, None)
    if sample.is_wide != saved.record["is_wide"]:
        log.warning("Of the labelled and the new images, only one kind has 8 bits. Their brightness may differ.")
    write_masks(encoder, saved, new_images, out)


def _result(saved: SavedHead, new_images: NewImages, out: ResultsFolder) -> Result:
    record = saved.record
    scores = defined(record["scores"])
    written = sum(mask_path(out, stem).is_file() for stem in new_images.stems)
    miou = scores["cross_validation/miou"]
    if miou is None:
        estimate = "There is no estimate of the mIoU, because that takes two labelled images."
    else:
        estimate = (
            f"The estimated mIoU is {miou:.3f}, by {folds_for(record['labelled'])}-fold cross-validation on the "
            f"{record['labelled']} labelled images. It holds for new images that are like those."
        )
    rows = [[str(row["index"]), printable(row["name"]), as_text(row["iou"])] for row in record["classes"]]
    summary = [
        [["class", "name", "estimated IoU"], *rows],
        estimate,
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
        "classes": record["classes"],
        "out": str(out.path),
        "labelled": record["labelled"],
        "images": written,
        "kept": [str(path) for path in out.kept],
        "unlabelled_classes": unlabelled,
        "left_out": new_images.left_out,
        SKIPPED: len(out.skipped.reasons),
    }
    return Result(out.path, scores, details, summary)
