"""``dclfw export``: a backbone in another library's format."""

from pathlib import Path
from typing import Any

from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.core.pixel_values import Values
from dclfw.engine.arguments import load_model, only_options
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.export import bundle
from dclfw.options.commands import ExportOptions
from dclfw.reports.formatting import printable
from dclfw.weights.load import Loaded, Model


@job()
def export(
    model: Model, overrides: Overrides = None, *, format: str | None = None, out: PathLike | None = None
) -> Result:
    """Write the backbone of any MODEL into ``out`` in another library's ``format``, and check it there."""
    request = Request.of((), overrides, format=format, out=out)
    load_plugins(request.plugins)
    options = only_options(request, ExportOptions, "export")
    loaded = load_model(model, options)
    directory = Path(options.out).expanduser()
    record = bundle.export(loaded, options.format, directory)
    return Result(directory, {"difference": record["difference"]}, record, _summary(loaded, options.format, record))


def _summary(loaded: Loaded, format: str, record: dict[str, Any]) -> list[str]:
    writes_masks = "class_names" in record
    whole = "the whole network for masks, with its decoder and any frozen model, on " if writes_masks else ""
    outputs = "logits" if writes_masks else "features"
    lines = [
        f"Exported {whole}{loaded.description}",
        f"Files:   {', '.join(record['files'])}",
        f"Checked: reloaded, it gives the same {outputs} (relative difference {record['difference']:.1g})",
    ]
    if record["left_out"]:
        lines.append(f"Without: {', '.join(record['left_out'])} (not trained, or {format} has no place for it)")
    if record["passes_through"]:
        lines.append(f"Neutral: {', '.join(record['passes_through'])} (not trained, so set to hand the features on)")
    if writes_masks:
        lines.append(f"Output:  logits (N, classes, H, W) of {', '.join(map(printable, record['class_names']))}")
    lines += _input_lines(loaded, format, record)
    lines.append(f"Load:    {record['usage']}")
    return lines


def _input_lines(loaded: Loaded, format: str, record: dict[str, Any]) -> list[str]:
    """Say which numbers the export takes."""
    inputs = record["input"]
    images = f"{inputs['channel_order']} images"
    if format == "onnx" and inputs["size"]:
        images += " of {} x {}".format(*inputs["size"])
    if inputs["own_numbers"] is None:
        return [
            f"Input:   {images} from 0 to 1, standardized by {inputs['standardized_by']} "
            f"with mean {inputs['mean']} and std {inputs['std']}"
        ]
    if "class_names" in record and loaded.encoder.values in (None, Values()):
        return [f"Input:   {images} (N, C, H, W) in float32, from 0 to 255 or from 0 to 1. Do not standardize them."]
    start = f"Input:   {images} with the files' own numbers, whose range is {loaded.encoder.values or Values()}."
    if record["preparation"] is None:
        return [f"{start} The model applies it, the mean and the std."]
    return [
        f"{start} Give pixels without data their channel's mean, and divide by nothing else than this:",
        f"Prepare: {record['preparation']}",
    ]
