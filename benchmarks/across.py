"""Whether pairs across images help `adapt` or `distill`: python -m benchmarks.across DATA OUT [--only TEXT ...]

DATA is as in ``dclfw reproduce pairs``. Each run is scored by the linear probe, with all labels and with five draws of
12 labelled images. The same call resumes.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

from benchmarks.recipes import Results, cell
from dclfw import runs
from dclfw.reports.terminal import print_table
from dclfw.studies.measures.guide import image_sets

_RECIPES = ("adapt", "distill")
_INFONCE = {
    "loss": {"class_path": "InfoNCELoss", "negatives": "batch", "temperature": 0.1},
    "strategy": {"class_path": "Across", "k": 4},
    "views": "each",
    "sampler": {"class_path": "OverlapSampler", "stride": 16},
    "projector": {"class_path": "MLP", "dim": None},
    "weight": 0.05,
}
_VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "fifth": {"model.strategy": "Mix([Identity, Across(4)], [0.8, 0.2])"},
    "half": {"model.strategy": "Mix([Identity, Across(16)])"},
    "infonce": {"model.terms.across": _INFONCE},
}
_LABELS = {"all labels": {}, "12 labels": {"labels": 12}}


def _measure(configs: list[str], changes: dict[str, Any], scoring: dict[str, Any], folder: Path) -> dict[str, float]:
    """Return one run's mIoUs, which are kept in ``folder``."""
    kept = folder / "scores.json"
    if not kept.is_file():
        runs.fit(configs, {**changes, "wandb.mode": "disabled"}, folder)
        results = {key: runs.evaluate(folder, scoring | labels, folder / key) for key, labels in _LABELS.items()}
        kept.write_text(json.dumps({key: 100 * result.details["probe/miou"] for key, result in results.items()}))
    return json.loads(kept.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="train with the overlay `quick`")
    parser.add_argument("--split", help="val, to choose among the variants without looking at CamVid's test")
    parser.add_argument("--only", nargs="+", default=[""], help="the runs whose names, as adapt-half-coco, start so")
    options = parser.parse_args()
    overlays = ["quick"] if options.quick else []
    sets = image_sets(options.data.resolve())
    results: Results = {}
    for seed, recipe, images, variant in itertools.product(range(options.seeds), _RECIPES, sets, _VARIANTS):
        run = f"{recipe}-{variant}-{images}-{seed}"
        if run.startswith(tuple(options.only)):
            changes = {**sets[images], **_VARIANTS[variant], "seed_everything": seed}
            scoring = {**sets[images], "split": options.split}
            scores = _measure([recipe, *overlays], changes, scoring, options.out / run)
            results.setdefault((f"{recipe}, {variant}", images), []).append(scores)
    rows = [[*row, *(cell(seeds, key) for key in _LABELS)] for row, seeds in results.items()]
    print_table([["recipe", "images", *_LABELS], *rows])


if __name__ == "__main__":
    main()
