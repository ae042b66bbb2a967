"""Whether pre-training still helps after fine-tuning: python -m benchmarks.fine_tuning DATA OUT [--only TEXT ...]

DATA is as in ``dclfw reproduce pairs``. Each draw has its own seed for the pre-training, the choice of 12 labelled
images and the U-Net of ``evaluate --task finetune``, and all starts share it. The same call resumes.
"""

import argparse
import itertools
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.studies import add_arguments, fastest_precision, job, print_results
from dclfw import runs
from dclfw.studies.jobs import run_jobs
from dclfw.studies.measures.guide import image_sets

_RECIPES = ("distill", "folder")
_CONTROLS = {"download": "resnet18.a1_in1k", "untrained": "untrained:resnet18"}
_LABELS = {"12 labels": 12, "all labels": None}


def _measure(start: str, settings: dict[str, Any], draw: int, folder: Path) -> dict[str, float]:
    """Return the mIoU of a U-Net from one start, with each number of labels."""
    settings = {**settings, "seed_everything": draw}
    model: Path | str
    if start in _RECIPES:
        # No mask of the scored split may choose the weights.
        unscored = {"probe.every_n_epochs": 0, "wandb.mode": "disabled"}
        model = runs.fit(start, {**settings, **unscored}, folder / "run").directory / "checkpoints/last.ckpt"
    else:
        model = _CONTROLS[start]
    found = {}
    for key, labels in _LABELS.items():
        own = {**settings, "labels": labels, "draws": 1, **fastest_precision()}
        found[key] = 100 * runs.evaluate(model, own, folder / key, task="finetune").details["finetune/miou"]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, "distill-dubai-0")
    options = parser.parse_args()
    sets = image_sets(options.data.resolve())
    jobs = {}
    for start, images, draw in itertools.product((*_RECIPES, *_CONTROLS), sets, range(options.draws)):
        folder = options.out.resolve() / f"{start}-{images}-{draw}"
        if folder.name.startswith(tuple(options.only)):
            jobs[start, images, draw] = job(folder, partial(_measure, start, sets[images], draw, folder))
    run_jobs(list(jobs.values()), options.workers)
    return print_results(jobs, "start", list(_LABELS))


if __name__ == "__main__":
    sys.exit(main())
