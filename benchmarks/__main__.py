"""The command."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import diagnostics, loading, losses, steps, teacher
from benchmarks.harness import DEVICE, Row, Setting, generated_images
from dclfw import UserError
from dclfw.reports.terminal import print_table

TARGETS = {
    losses.spectral_loss: 20,
    losses.infonce_loss: 1.5,
    loading.worker_cost: 4,
    loading.augmentation: 1.5,
    teacher.feed: 1 / 1.3,
    teacher.teacher_pass: 1.5,
    steps.train_step: 1.25,
    steps.step_efficiency: 0.92,
    steps.distill_step: 0.9,
    steps.pixpro_step: 1,
    diagnostics.pcr: 1.5,
    diagnostics.spectrum: 100,
}


def main() -> int:
    known = {benchmark.__name__: benchmark for benchmark in TARGETS}
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time dclfw in turns with each baseline.")
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--images", type=Path, help="a folder of JPEGs (imagenet-sample in DCLFW_TEST_DATA)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that everything runs and agrees")
    args = parser.parse_args()
    if unknown := set(args.names) - known.keys():
        parser.error(f"there is no benchmark {min(unknown)}. Choose from {', '.join(known)}.")
    if args.images is None and os.environ.get("DCLFW_TEST_DATA") and not args.quick:
        args.images = Path(os.environ["DCLFW_TEST_DATA"], "imagenet-sample")
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{device}; images: {args.images or 'generated, as --images was not given'}", file=sys.stderr)

    rows: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as scratch:
        images = args.images or generated_images(Path(scratch, "images"), 24 if args.quick else 256)
        for name in dict.fromkeys(args.names or known):
            print(f"{name} ...", file=sys.stderr)
            torch.manual_seed(0)
            try:
                row = known[name](Setting(images, Path(scratch), args.quick))
            except UserError as error:
                print(error, file=sys.stderr)
                row = {"ratio": None, "error": str(error)}
            rows[name] = {**row, "target": TARGETS[known[name]], "device": device}
    if args.json:
        print(json.dumps(rows, indent=1))
    else:
        keys = ("ratio", "target", "seconds", "baseline_seconds", "megabytes", "baseline_megabytes", "agrees")
        print_table([["name", *keys], *([name, *(_cell(row.get(key)) for key in keys)] for name, row in rows.items())])
    return int(any("error" in row or row["agrees"] is False for row in rows.values()))


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


if __name__ == "__main__":
    sys.exit(main())
