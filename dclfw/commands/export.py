"""``dclfw export``: a backbone in another library's format."""

from pathlib import Path
from typing import Any

from dclfw.base.errors import log
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.engine.arguments import load_model, only_options
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.export import bundle
from dclfw.options.commands import ExportOptions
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
    _warn(loaded, options.format, record)
    return Result(directory, {"difference": record["difference"]}, record, _summary(loaded, options.format, record))


def _warn(loaded: Loaded, format: str, record: dict[str, Any]) -> None:
    """Tell the user what they would not expect of the exported weights."""
    if loaded.stored.caution:
        log.warning(loaded.stored.caution)
    if record["untrained"] and format != "onnx":
        log.warning(
            "Not trained: %s. The run used only the feature maps up to stride %d, and the weights beyond them are "
            "as they were at its start. Use those maps, or fine-tune the rest.",
            ", ".join(record["untrained"]),
            record["stride"],
        )
    if record["left_out"]:
        log.warning("Left out, because %s has no place for it: %s.", format, ", ".join(record["left_out"]))


def _summary(loaded: Loaded, format: str, record: dict[str, Any]) -> list[str]:
    inputs = record["input"]
    images = f"{inputs['channel_order']} images"
    if format == "onnx" and inputs["size"]:
        images += " of {} x {}".format(*inputs["size"])
    lines = [
        f"Exported {loaded.description}",
        f"Files:   {', '.join(record['files'])}",
        f"Checked: reloaded, it gives the same features (relative difference {record['difference']:.1g})",
        f"Input:   {images} from 0 to 1, standardized by {inputs['standardized_by']} "
        f"with mean {inputs['mean']} and std {inputs['std']}",
    ]
    values = loaded.encoder.values
    if values is not None and values.range is not None:
        lines.append(f"Scale:   first bring each channel to 0 to 1, and clip it. The range is {values}.")
    lines.append(f"Load:    {record['usage']}")
    return lines
