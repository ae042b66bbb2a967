"""The time and mIoU of whole recipes: python -m benchmarks.recipes DATA OUT [--seeds 3] [--only TEXT ...]

DATA holds ``camvid`` and ``dubai``. Every model is trained and scored by the real commands, one after the other, and
the same call resumes. Each run has a cache of its own, so its time includes a teacher's maps. It prints a
table, and draws ``OUT/time.png``.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
from pathlib import Path

from benchmarks.clock import clocked_fit, python
from dclfw.pictures.canvas import BLUE, GRAY, GREEN, ORANGE, panels, save
from dclfw.reports.terminal import print_table

_SETS = {"camvid": ("--data.ignore_index", "11"), "dubai": ()}
_DOWNLOADS = {
    "resnet18": ("resnet18.a1_in1k",),
    "dinov2": ("facebook/dinov2-small",),
    "dinov2-twice": ("facebook/dinov2-small", "--data.probe_size", "[384,512]"),
}
_RECIPES = {
    "folder": ("--config", "folder"),
    "folder-quick": ("--config", "folder", "--config", "quick"),
    "distill-quick": ("--config", "distill", "--config", "quick"),
    "distill": ("--config", "distill"),
    "distill-scratch": ("--config", "distill", "--model.encoder.pretrained", "false"),
    "adapt": ("--config", "adapt", "--init_from", "facebook/dinov2-small"),
}
_WITH_FEW_LABELS = ("dinov2", "adapt")
_PLOTTED = ("fit seconds", "all labels")
_COLORS = {"folder": BLUE, "distill": ORANGE, "adapt": GREEN}
_MARKERS = {"quick": "^", "scratch": "v", "resnet18": "s", "dinov2": "D", "twice": "P"}

Results = dict[tuple[str, str], list[dict[str, float]]]
"""Each seed's figures, by the names of the model and the images."""


def _fit(flags: tuple[object, ...], folder: Path) -> dict[str, float]:
    """Train anew, as a run that was cut short has no time to compare, and return the times."""
    shutil.rmtree(folder, ignore_errors=True)
    environment = {**os.environ, "DCLFW_CACHE": str(folder / "cache")}
    imports = python("-c", "import torch, lightning, timm")
    found = clocked_fit(folder, *flags, env=environment)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    return {
        "fit seconds": found["command"],
        "first step / imports": found["first step"] / imports,
        "diagnostics %": 100 * found["diagnostics"] / found["command"],
    }


def _measure(name: str, data: tuple[object, ...], seed: int, folder: Path) -> dict[str, float]:
    """Return one model's mIoU with all labels and with 12, and its seconds. They are kept in ``folder``."""
    if (kept := folder / "scores.json").is_file():
        return json.loads(kept.read_text())
    found, model = {}, _DOWNLOADS.get(name, (folder,))
    if name in _RECIPES:
        found = _fit((*_RECIPES[name], *data, "--seed_everything", seed), folder)
    probes = {"all labels": (), **({"12 labels": ("--labels", 12)} if name in _WITH_FEW_LABELS else {})}
    for key, labels in probes.items():
        seconds = python("-m", "dclfw", "evaluate", *model, *data, *labels, "--run_dir", folder / key)
        found[key] = 100 * json.loads((folder / key / "linear_results.json").read_text())["probe/miou"]
        found.setdefault("evaluate seconds", seconds)
    kept.write_text(json.dumps(found))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="the runs whose names, such as adapt-dubai-0, start so")
    options = parser.parse_args()
    results: Results = {}
    for seed, name, images in itertools.product(range(options.seeds), (*_RECIPES, *_DOWNLOADS), _SETS):
        run = f"{name}-{images}-{seed}"
        if run.startswith(tuple(options.only)) and (name in _RECIPES or seed == 0):
            data = ("--data.root", options.data.resolve() / images, *_SETS[images])
            results.setdefault((name, images), []).append(_measure(name, data, seed, options.out.resolve() / run))
    keys = ("all labels", "12 labels", "fit seconds", "first step / imports", "diagnostics %", "evaluate seconds")
    rows = [[*row, str(len(runs)), *(cell(runs, key) for key in keys)] for row, runs in results.items()]
    print_table([["model", "images", "seeds", *keys], *rows])
    _plot(results, options.out / "time.png")


def _plot(results: Results, path: Path) -> None:
    """Draw each run's mIoU against its time. A download takes no time."""
    figure, row = panels(len(_SETS), 4.8, 3.4)
    lines = {}
    for axes, (images, title) in zip(row, zip(_SETS, ("CamVid test", "Dubai val"), strict=True), strict=True):
        for name in (name for name, own in results if own == images):
            seconds, scores = ([run.get(key, 0) for run in results[name, images]] for key in _PLOTTED)
            family, _, variant = name.partition("-")
            marker = _MARKERS.get(variant or family, "o")
            (lines[name],) = axes.plot(seconds, scores, marker, color=_COLORS.get(family, GRAY), fillstyle="none")
        axes.set(title=title, xlabel="Seconds of dclfw fit", ylabel="Linear mIoU", xlim=(-15, None))
    figure.legend(list(lines.values()), list(lines), loc="outside right center", frameon=False)
    save(figure, path)


def cell(runs: list[dict[str, float]], key: str) -> str:
    values = [run[key] for run in runs if key in run]
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{spread}" if values else ""


if __name__ == "__main__":
    main()
