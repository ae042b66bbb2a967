"""Masks from 12 labelled images, by each way to get them: python -m benchmarks.segment DATA OUT [--only TEXT ...]

DATA is as in ``dclfw reproduce pairs``. Each draw is a folder at 256 x 192, in which 12 training images have masks.
Every figure is the mIoU of written masks, on evenly spaced images of the scored split. The same call resumes.
"""

import argparse
import itertools
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.studies import add_arguments, fastest_precision, job, print_results
from dclfw import runs
from dclfw.base.spacing import evenly_spaced
from dclfw.core.labels import nearest_labels
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.detect import open_layout
from dclfw.data.loading.choosing import drawn_indices
from dclfw.studies.jobs import run_jobs
from dclfw.studies.measures.guide import image_sets

_SIZE = (192, 256)
_LABELS = 12
_FROZEN = "facebook/dinov2-small"
_METHODS = ("linear", "suggested", "unet", "segment", "segment_alone", "small")
_RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "segment": ("segment", {}),
    "segment_alone": ("segment", {"model.teacher": None}),
    "small": ("small", {}),
}


def _copy(source: FileSource, indices: Any, folder: Path, split: str, kinds: tuple[str, ...]) -> None:
    """Write some images, their masks or both at the benchmark's size. Ignored pixels become 255."""
    for index, kind in itertools.product(indices, kinds):
        path = folder / kind / split / f"{source.path(index).stem}.png"
        if path.is_file():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "masks":
            Image.fromarray(nearest_labels(source.labels(index), _SIZE).numpy().astype(np.uint8)).save(path)
        else:
            image = Image.fromarray(source.image(index).movedim(0, -1).numpy())
            image.resize(_SIZE[::-1], Image.Resampling.BICUBIC).save(path, compress_level=1)


def _folder(settings: dict[str, Any], draw: int, is_suggested: bool, scored_images: int, folder: Path) -> Path:
    layout = open_layout(settings["data.root"], settings.get("data.ignore_index", 255))
    train, scored, _ = layout.benchmark(objects=False)
    _copy(train, range(len(train)), folder, "train", ("images",))
    labelled = drawn_indices(len(train), _LABELS, 0, draw)
    if is_suggested:
        paths = runs.suggest(folder / "images/train", {"seed": draw}, folder / "suggested").details["images"]
        stems = {Path(path).stem for path in paths}
        labelled = [index for index in range(len(train)) if train.path(index).stem in stems]
    _copy(train, labelled, folder, "train", ("masks",))
    _copy(scored, evenly_spaced(len(scored), scored_images), folder, "val", ("images", "masks"))
    return folder


def _measure(method: str, settings: dict[str, Any], draw: int, scored_images: int, run: Path) -> dict[str, float]:
    """Return a method's mIoU on one draw."""
    root = _folder(settings, draw, method == "suggested", scored_images, run / "data")
    data = {"data.root": root}
    if method == "unet":
        result = runs.evaluate("resnet18.a1_in1k", {**data, **fastest_precision()}, run, task="finetune")
        return {"mIoU": 100 * result.details["finetune/miou"]}
    model: Path | str = _FROZEN
    if method in _RECIPES:
        recipe, changes = _RECIPES[method]
        if method == "small":
            changes = {"init_from": run.with_name(run.name.replace("small", "segment", 1)) / "run"}
        unscored = {"data.probe_images": 1, "wandb.mode": "disabled", "seed_everything": draw}
        model, data = runs.fit(recipe, {**data, **changes, **unscored}, run / "run").directory, {}
    result = runs.predict(model, {**data, "scale": 1}, images=root / "images/val", out=run / "predicted")
    return {"mIoU": 100 * result.details["masks/miou"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, "segment-dubai-0")
    parser.add_argument("--scored", type=int, default=100, help="the most scored images")
    options = parser.parse_args()
    sets = image_sets(options.data.resolve())
    jobs = {}
    for draw, method, images in itertools.product(range(options.draws), _METHODS, sets):
        run = options.out.resolve() / f"{method}-{images}-{draw}"
        if run.name.startswith(tuple(options.only)):
            work = partial(_measure, method, sets[images], draw, options.scored, run)
            jobs[method, images, draw] = job(run, work, options.scored)
    for is_taught in (False, True):  # `small` needs the finished run of `segment`
        run_jobs([own for (method, *_), own in jobs.items() if (method == "small") == is_taught], options.workers)
    return print_results(jobs, "method", ["mIoU"])


if __name__ == "__main__":
    sys.exit(main())
