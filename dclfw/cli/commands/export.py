"""``dclfw export``."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from dclfw.cli import console
from dclfw.cli.model_flags import add_model_flags, load_model
from dclfw.errors import log


def run(args: Sequence[str]) -> None:
    description = "Write a backbone for another library, and check that it computes the same there."
    parser = argparse.ArgumentParser("dclfw export", description=description, allow_abbrev=False)
    add_model_flags(parser)
    parser.add_argument("--format", required=True, choices=("timm", "torchvision", "detectron2", "onnx"))
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="no file in it is ever overwritten")
    parser.add_argument("--json", action="store_true", help="print the export's record as one JSON object")
    options = parser.parse_args(args)
    with console.results_only(options.json):
        from dclfw.export.bundle import export

        loaded = load_model(options)
        result = export(loaded, options.format, options.out.expanduser())
    if result["untrained"] and options.format != "onnx":
        log.warning(
            "Not trained: %s. The run used only the feature maps up to stride %d, and the weights beyond them are "
            "as they were at its start. Use those maps, or fine-tune the rest.",
            ", ".join(result["untrained"]),
            result["stride"],
        )
    if result["left_out"]:
        log.warning("Left out, because %s has no place for it: %s.", options.format, ", ".join(result["left_out"]))
    if options.json:
        print(json.dumps(result))
        return
    inputs = result["input"]
    size = "" if options.format != "onnx" or not inputs["size"] else " of {} x {}".format(*inputs["size"])
    print(
        f"Exported {loaded.description}",
        f"Files:   {', '.join(result['files'])}",
        f"Checked: reloaded, it gives the same features (relative difference {result['difference']:.1g})",
        f"Input:   {inputs['channel_order']} images{size} from 0 to 1, standardized by {inputs['standardized_by']} "
        f"with mean {inputs['mean']} and std {inputs['std']}",
        f"Load:    {result['usage']}",
        sep="\n",
    )
