"""The jobs that read a MODEL and need no trainer: ``score`` and ``export``."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dclfw import health
from dclfw import score as scoring
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.data.image_set import Folder, ImageSet
from dclfw.data.skipped import Skipped
from dclfw.datamodules.base import DenseDataModule
from dclfw.datamodules.dataset import DatasetData
from dclfw.errors import UserError, log
from dclfw.export import bundle
from dclfw.hints import parameters_of
from dclfw.reports.values import defined, metric_table
from dclfw.runs.results import Result
from dclfw.runs.scope import job
from dclfw.weights.load import Loaded, Model, load_encoder


def model_loader(model: Model, request: Request) -> Callable[[], Loaded]:
    """Take the overrides that say how to read MODEL, and return the function that reads it."""
    load_plugins(request.plugins)
    options = {"arch": (Any, None), "checkpoint": (str, "last"), "teacher": (bool, False)}
    return partial(load_encoder, model, **{key: request.take(key, *option) for key, option in options.items()})


def live_data(request: Request) -> DenseDataModule | None:
    """Take a live datamodule from the overrides, or make one of a live Dataset."""
    if (dataset := request.take("data.dataset", Any)) is not None:
        ignore_index = dict(request.overrides).get("data.ignore_index", 255)
        return DatasetData(dataset, request.take("data.val_dataset", Any), ignore_index)
    return None if isinstance(dict(request.overrides).get("data"), dict) else request.take("data", DenseDataModule)


def folder_of(request: Request) -> Folder:
    """Take the overrides that say where a folder's images are, and how they are read."""
    own = parameters_of(Folder).items()
    given = {key: request.take(f"data.{key}", field.annotation, field.default) for key, field in own}
    for key in [key for key, _ in request.overrides if key.startswith("data.maps.")]:
        given["maps"] = {**(given["maps"] or {}), key.removeprefix("data.maps."): request.take(key, str)}
    return Folder(**given)


@job()
def score(model: Model, overrides: Overrides = None) -> Result:
    """Measure PCR, effective rank and patch loss of any MODEL on unlabelled images.

    The images are ``overrides["data.root"]``, a live Dataset as "data.dataset", or a datamodule as "data".
    """
    request = Request.of((), overrides)
    load, data = model_loader(model, request), live_data(request)
    images = ImageSet(folder_of(request), with_masks=False)
    most_unreadable = request.take("data.max_unreadable", float, 0.05)
    keys = {"size": "size", "stride": "stride", "images": "data.monitor_size", "seed": "data.seed"}
    options = {name: request.take(key, int) for name, key in {**keys, "max_patches": "features.max_patches"}.items()}
    options["reference"] = request.take("pairs.reference", str)
    request.refuse_the_rest("score")
    if data is None and images.folder.root is None:
        raise UserError("score needs images. Give their folder as --data.root DIR.")
    (train, val), loaded = data.sources if data else images.layout.pretraining_splits(0, 0), load()
    if data is None:
        images.read((train, val), loaded.encoder.values, loaded.encoder.in_channels)
        images.announce()
    given = {name: value for name, value in options.items() if value is not None}
    given["bands"] = images.folder.rgb_bands if loaded.encoder.in_channels != 3 else None  # or else they are chosen
    source, device = val if len(val) else train, "cuda" if torch.cuda.is_available() else "cpu"
    skipped = Skipped()
    found = scoring.score(loaded, source, device=device, skipped=skipped, **given)
    skipped.check(len(train) + len(val), most_unreadable)
    metrics = defined({key: value for key, value in found.items() if "/" in key})
    basis = f"Measured at stride {found['stride']}, on {found['images']} images with views of {found['size']} pixels"
    summary = [f"Loaded {found['model']}", basis, metric_table(metrics), f"val/loss is on {found['loss_on']}."]
    if health.CIRCULAR in found:
        summary.append("The agreement is circular, because this model is the reference or was fine-tuned from it.")
    return Result(None, metrics, found, summary)


@job()
def export(
    model: Model, overrides: Overrides = None, *, format: str | None = None, out: PathLike | None = None
) -> Result:
    """Write the backbone of any MODEL into ``out`` in another library's ``format``, and check it there."""
    request = Request.of((), overrides, format=format, out=out)
    load, kind, folder = model_loader(model, request), request.take("format", str), request.take("out", str)
    request.refuse_the_rest("export")
    if kind is None or folder is None:
        raise UserError("export needs --format and --out DIR. See `dclfw export --help`.")
    loaded, directory = load(), Path(folder).expanduser()
    record = bundle.export(loaded, kind, directory)
    if loaded.stored.caution:
        log.warning(loaded.stored.caution)
    if record["untrained"] and kind != "onnx":
        log.warning(
            "Not trained: %s. The run used only the feature maps up to stride %d, and the weights beyond them are "
            "as they were at its start. Use those maps, or fine-tune the rest.",
            *(", ".join(record["untrained"]), record["stride"]),
        )
    if record["left_out"]:
        log.warning("Left out, because %s has no place for it: %s.", kind, ", ".join(record["left_out"]))
    inputs = record["input"]
    size = "" if kind != "onnx" or not inputs["size"] else " of {} x {}".format(*inputs["size"])
    has_range = (values := loaded.encoder.values) is not None and values.range is not None
    summary = [
        f"Exported {loaded.description}",
        f"Files:   {', '.join(record['files'])}",
        f"Checked: reloaded, it gives the same features (relative difference {record['difference']:.1g})",
        f"Input:   {inputs['channel_order']} images{size} from 0 to 1, standardized by {inputs['standardized_by']} "
        f"with mean {inputs['mean']} and std {inputs['std']}",
        *([f"Scale:   first bring each channel to 0 to 1, and clip it. The range is {values}."] if has_range else []),
        f"Load:    {record['usage']}",
    ]
    return Result(directory, {"difference": record["difference"]}, record, summary)
