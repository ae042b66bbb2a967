"""``dclfw export``: a backbone in another library's format."""

from pathlib import Path

from dclfw.base.errors import UserError, log
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.engine.arguments import model_loader
from dclfw.engine.results import Result
from dclfw.engine.scope import job
from dclfw.export import bundle
from dclfw.weights.load import Model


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
