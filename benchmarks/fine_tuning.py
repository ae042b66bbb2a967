"""Whether pre-training still helps after fine-tuning: python -m benchmarks.fine_tuning DATA OUT [--only TEXT ...]

DATA is as in ``dclfw reproduce pairs``. Each recipe is trained once on each set. A draw's seed chooses the 12 labelled
images and trains the U-Net of ``evaluate --task finetune``, and all starts share it. The same call resumes.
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


def _pretrain(recipe: str, settings: dict[str, Any], folder: Path) -> None:
    unscored = {"probe.every_n_epochs": 0, "wandb.mode": "disabled"}  # no scored mask may choose the weights
    runs.fit(recipe, {**settings, **unscored}, folder / "run")


def _measure(model: Path | str, settings: dict[str, Any], draw: int, folder: Path) -> dict[str, float]:
    """Return the mIoU of a U-Net from one start, with each number of labels."""
    found = {}
    for key, labels in _LABELS.items():
        own = {**settings, "seed_everything": draw, "labels": labels, "draws": 1, **fastest_precision()}
        found[key] = 100 * runs.evaluate(model, own, folder / key, task="finetune").details["finetune/miou"]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, "distill-dubai-0")
    options = parser.parse_args()
    sets = image_sets(options.data.resolve())
    out = options.out.resolve()
    pretraining, jobs = {}, {}
    for draw, start, images in itertools.product(range(options.draws), (*_RECIPES, *_CONTROLS), sets):
        folder = out / f"{start}-{images}-{draw}"
        if not folder.name.startswith(tuple(options.only)):
            continue
        shared = out / f"{start}-{images}"
        if start in _RECIPES:
            pretraining[shared] = job(shared, partial(_pretrain, start, sets[images], shared))
        model = _CONTROLS.get(start) or shared / "run/checkpoints/last.ckpt"
        jobs[start, images, draw] = job(folder, partial(_measure, model, sets[images], draw, folder))
    run_jobs(list(pretraining.values()), options.workers)
    run_jobs(list(jobs.values()), options.workers)
    return print_results(jobs, "start", list(_LABELS))


if __name__ == "__main__":
    sys.exit(main())
