"""``dclfw score``."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dclfw.cli import console
from dclfw.cli.model_flags import add_model_flags, load_model


def run(args: Sequence[str]) -> None:
    description = "Measure PCR, effective rank and patch loss on unlabelled images, with the same views for any model."
    parser = argparse.ArgumentParser("dclfw score", description=description, allow_abbrev=False)
    add_model_flags(parser)
    add = parser.add_argument
    add("--data.root", dest="root", required=True, type=Path, metavar="DIR", help="its val images, or else all")
    add("--data.monitor_size", dest="images", type=int, default=256, metavar="N", help="the most images (256)")
    add("--data.seed", dest="seed", type=int, default=0, metavar="N", help="fixes the views (0)")
    add("--features.max_patches", dest="patches", type=int, default=16384, metavar="N", help="PCR's pool (16384)")
    add("--size", type=int, metavar="N", help="the side of the views (224)")
    add("--stride", type=int, metavar="N", help="which of the backbone's maps to measure (the last)")
    add("--json", action="store_true", help="print the result as one JSON object")
    options = parser.parse_args(args)
    with console.results_only(options.json):
        from dclfw.reports.terminal import print_table
        from dclfw.reports.values import as_json, as_text

        result = _score(options)
    if options.json:
        print(as_json(result))
        return
    print(f"Loaded {result['model']}")
    print(f"Measured at stride {result['stride']}, on {result['images']} images with views of {result['size']} pixels")
    print_table([["metric", "value"], *([key, as_text(value)] for key, value in result.items() if "/" in key)])
    print(f"val/loss is on {result['loss_on']}.")


def _score(options: argparse.Namespace) -> dict[str, Any]:
    import torch

    from dclfw.data.layouts import open_layout
    from dclfw.score import score

    splits = open_layout(options.root.expanduser(), None, None).pretraining_splits(hold_out=0, seed=0)
    return score(
        load_model(options),
        splits.val if len(splits.val) else splits.train,
        size=options.size,
        stride=options.stride,
        images=options.images,
        max_patches=options.patches,
        seed=options.seed,
        device="cuda" if torch.cuda.is_available() else "cpu",
    )
