"""``dclfw predict``: masks for new images, from a backbone and a few labelled ones, or from clusters."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from dclfw.base.devices import device_of, full_precision
from dclfw.base.errors import UserError, check_range, log
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.data.files.dividing import Dividing
from dclfw.data.files.ranges import Pairs, checked_pairs
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.image_set import Folder
from dclfw.data.layouts.new_images import FoundFiles, NewImages
from dclfw.encoders.base import Encoder
from dclfw.engine.arguments import load_model, only_options, split_folder
from dclfw.engine.inference.cluster_contents import describe_clusters
from dclfw.engine.inference.labelled_images import LabelledImages
from dclfw.engine.inference.mask_files import HEAD, choose_formats, write_legend, write_masks
from dclfw.engine.inference.mask_summary import cluster_result, labelled_result
from dclfw.engine.inference.model_code import model_code
from dclfw.engine.inference.new_ranges import choose_readings
from dclfw.engine.inference.new_scales import choose_scales
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.engine.inference.true_masks import score_masks
from dclfw.engine.inference.unlabelled_images import UnlabelledImages, refuse_label_flags, scales_for
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.options.commands import PredictOptions
from dclfw.prediction.saved import SavedHead
from dclfw.prediction.scales import LARGEST_SCALE
from dclfw.segmentation.stored import fingerprint_of_run, head_of
from dclfw.weights.load import Loaded, Model, fingerprint_of

_LEGEND = "legend.png"
_CLUSTERS = "clusters.png"
_OUTPUTS = ("masks/", "overlays/", "confidence/", HEAD, _LEGEND)
_CLUSTER_OUTPUTS = ("masks/", "overlays/", HEAD, _LEGEND, _CLUSTERS)
_READS_AS_FITTED = (
    "A saved head or a run of `segment` reads images as it was fitted. Leave out --labels and the --data flags. For "
    "new images in another range of numbers, give --new_range."
)
_NEEDS_A_HEAD = (
    "predict needs either images with masks, as --data.root DIR, or a saved head, as --head FILE, unless MODEL is a "
    "run of `segment`. For masks without labels, give --clusters K."
)


@job()
@full_precision()
def predict(
    model: Model,
    overrides: Overrides = None,
    *,
    images: PathLike | None = None,
    out: PathLike | None = None,
    clusters: int | None = None,
) -> Result:
    """Fit a light head, with labels or without, and write each new image's mask. The same call goes on if stopped.

    Args:
        model: Any MODEL, which stays frozen. A run of ``segment`` needs no labels and no head.
        overrides: "data.root" for the labelled images, or "head" for a saved head, and the command's other flags.
        images: A new image, or a folder of them.
        out: Where ``masks``, ``overlays``, ``confidence`` and the head are written.
        clusters: Find so many clusters without any label, in the new images or else in those of "data.root".
    """
    request = Request.of((), overrides, images=images, out=out, clusters=clusters)
    load_plugins(request.plugins)
    folder, rest = split_folder(request)
    options = only_options(rest, PredictOptions, "predict")
    if options.scale is not None:
        check_range("--scale", options.scale, 0, LARGEST_SCALE, open_low=True)
    if options.head is None and options.clusters is not None:
        return _with_clusters(model, options, folder, options.clusters)
    if options.head is None and folder.root is None:
        return _with_own_decoder(model, options, folder)
    if options.head is not None and folder.root is not None:
        raise UserError(_NEEDS_A_HEAD)
    if options.head is None:
        return _with_labelled_images(model, options, folder)
    if options.labels or _says_how_to_read(folder):
        raise UserError(_READS_AS_FITTED)
    return _with_saved_head(model, options, folder, Path(options.head).expanduser())


def _with_own_decoder(model: Model, options: PredictOptions, folder: Folder) -> Result:
    out = ResultsFolder(options, "predict")
    found = _found_files(out, folder)
    loaded = _load(model, options)
    saved = head_of(loaded)
    if saved is None:
        raise UserError(_NEEDS_A_HEAD)
    if options.labels or _says_how_to_read(folder):
        raise UserError(_READS_AS_FITTED)
    new_images = _new_images(found, _dividing_for(saved, folder), out)
    source = _source({"model": fingerprint_of_run(loaded)}, options, loaded.encoder, out)
    with out.writing(source, [name for name in _OUTPUTS if name != HEAD]):
        result = _write(loaded.encoder, saved, new_images, options, out, source)
    out.skipped.check(len(new_images), options.max_unreadable)
    return result


def _with_labelled_images(model: Model, options: PredictOptions, folder: Folder) -> Result:
    out = ResultsFolder(options, "predict")
    labelled = LabelledImages(folder, options.labels)
    found = _found_files(out, folder, labelled.mask_files())
    encoder, description, _, stored = _load(model, options)
    if stored.masks is not None:  # an estimate on the images that its encoder was trained on would flatter it
        raise UserError(_READS_AS_FITTED)
    labelled.read_for(encoder)
    new_images = _new_images(found, labelled.dividing(), out)

    identity = {"model": fingerprint_of(encoder), "labels": labelled.digest()}
    source = _source(identity, options, encoder, out)
    with out.writing(source, _OUTPUTS):
        saved = _earlier_head(out, identity)
        if saved is None:
            saved = labelled.fit(encoder, out.skipped, {**identity, "description": description})
        result = _write(encoder, saved, new_images, options, out, source, labelled.splits())
    out.skipped.check(len(new_images) + len(labelled), options.max_unreadable)
    return result


def _with_clusters(model: Model, options: PredictOptions, folder: Folder, count: int) -> Result:
    refuse_label_flags(options, folder)
    out = ResultsFolder(options, "predict")
    found = _found_files(out, folder)
    new_images = _new_images(found, folder.dividing(), out)
    unlabelled = UnlabelledImages(folder, new_images)
    encoder, description, *_ = _load(model, options)

    identity: dict[str, Any] = {"model": fingerprint_of(encoder)}
    saved = _earlier_head(out, identity)
    origin = unlabelled.origin(count, options.scale, saved, out.path / HEAD)
    source = _source(identity | origin, options, encoder, out)
    with out.writing(source, _CLUSTER_OUTPUTS):
        if saved is None:
            record = {**identity, "origin": origin, "description": description}
            saved = unlabelled.fit(encoder, count, options.scale, out.skipped, record)
        result = _write_clusters(encoder, saved, new_images, options, out, unlabelled.maps)
    out.skipped.check(len(new_images) + (len(unlabelled) if folder.root else 0), options.max_unreadable)
    return result


def _with_saved_head(model: Model, options: PredictOptions, folder: Folder, path: Path) -> Result:
    out = ResultsFolder(options, "predict")
    found = _found_files(out, folder)
    encoder = _load(model, options).encoder
    saved = SavedHead.load(path / HEAD if path.is_dir() else path)
    if saved.record["model"] != fingerprint_of(encoder):
        raise UserError(f"{path} was fitted on another model: {saved.record['description']}. Give that as MODEL.")
    if not saved.suits(encoder):
        raise UserError(
            f"{path} was fitted on these weights, but the model's code has changed and gives other features. "
            "Fit the head again, with --data.root or --clusters."
        )
    if options.clusters is not None and not (saved.is_of_clusters and options.clusters == len(saved.head.classes)):
        raise UserError(f"{path} is not a head of {options.clusters} clusters. Leave out --clusters or --head.")

    new_images = _new_images(found, _dividing_for(saved, folder), out)
    if saved.is_of_clusters:
        source = _source({"model": saved.record["model"], **saved.record["origin"]}, options, encoder, out)
        with out.writing(source, _CLUSTER_OUTPUTS):
            result = _write_clusters(encoder, saved, new_images, options, out, {})
        out.skipped.check(len(new_images), options.max_unreadable)
        return result
    source = _source({"model": saved.record["model"], "labels": saved.record["labels"]}, options, encoder, out)
    with out.writing(source, _OUTPUTS):
        result = _write(encoder, saved, new_images, options, out, source)
    out.skipped.check(len(new_images), options.max_unreadable)
    return result


def _says_how_to_read(folder: Folder) -> bool:
    """Tell whether any data flag is given, besides those that say which images the new files hold."""
    return folder != Folder(video_fps=folder.video_fps, videos=folder.videos, pages=folder.pages)


def _found_files(out: ResultsFolder, folder: Folder, masks: Collection[Path] = ()) -> FoundFiles:
    """Return the files that are to get masks. The pictures in ``out`` are not among them."""
    return FoundFiles.at(out.images, folder, {out.path.resolve() / _LEGEND, out.path.resolve() / _CLUSTERS, *masks})


def _dividing_for(saved: SavedHead, folder: Folder) -> Dividing:
    return Dividing(folder.pages, channels=saved.reading.channels)


def _new_images(found: FoundFiles, dividing: Dividing, out: ResultsFolder) -> NewImages:
    new_images = NewImages(found, dividing)
    choose_formats(new_images, out)
    return new_images


def _source(identity: dict[str, Any], options: PredictOptions, encoder: Encoder, out: ResultsFolder) -> dict[str, Any]:
    """Return all that the masks depend on, besides the new images."""
    return {**identity, **model_code(encoder, out), "--scale": options.scale, "--new_range": _new_range(options)}


def _new_range(options: PredictOptions) -> Pairs | None:
    return None if options.new_range is None else checked_pairs(options.new_range, "--new_range")


def _load(model: Model, options: PredictOptions) -> Loaded:
    """Return a MODEL whose encoder is on the chosen device."""
    device = device_of(options.accelerator)
    loaded = load_model(model, options)
    log.info("Loaded %s.", loaded.description)
    loaded.encoder.to(device)
    return loaded


def _earlier_head(out: ResultsFolder, identity: dict[str, Any]) -> SavedHead | None:
    """Return the head that an earlier call has left in the folder, if it has the same model and labels."""
    if not (out.path / HEAD).is_file():
        return None
    saved = SavedHead.load(out.path / HEAD)
    is_same = all(saved.record.get(key) == value for key, value in identity.items())
    return saved if is_same else None


def _write(
    encoder: Encoder,
    saved: SavedHead,
    new_images: NewImages,
    options: PredictOptions,
    out: ResultsFolder,
    source: dict[str, Any],
    labelled: Sequence[FileSource] = (),
) -> Result:
    """Write the head, its legend and the masks. The ``labelled`` images may hold true masks to score those by.

    A refusal comes before anything is written, so that the same folder takes the command with the flag added.
    """
    too_bright = choose_readings(new_images, saved, _new_range(options))
    taken = choose_scales(encoder, saved, new_images, options.scale, out.path, source)
    taken |= {stem: taken[stem]._replace(is_like=False) for stem in too_bright & taken.keys()}
    if not saved.is_of_a_run:
        saved.save(out.path / HEAD)
    write_legend(out.path / _LEGEND, saved)
    write_masks(encoder, saved, new_images, {stem: image.scale for stem, image in taken.items()}, out)
    true = score_masks(saved, new_images, labelled, out)
    return labelled_result(saved, new_images, taken, options.scale, true, out)


def _write_clusters(
    encoder: Encoder,
    saved: SavedHead,
    new_images: NewImages,
    options: PredictOptions,
    out: ResultsFolder,
    maps: Mapping[str, Tensor],
) -> Result:
    """Write a head of clusters, the masks and the pictures. Images that have ``maps`` are not encoded again."""
    choose_readings(new_images, saved, _new_range(options))
    scales = scales_for(encoder, saved, new_images, options.scale, out.skipped)
    saved.save(out.path / HEAD)
    write_legend(out.path / _LEGEND, saved)
    write_masks(encoder, saved, new_images, scales, out, maps)
    shares, picture = describe_clusters(len(saved.head.classes), new_images, scales, out, out.path / _CLUSTERS)
    return cluster_result(saved, new_images, scales, shares, picture, out)
