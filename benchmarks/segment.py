"""Masks from 12 labelled images, by each way to get them: python -m benchmarks.segment DATA OUT [--only TEXT ...]

DATA is as in ``dclfw reproduce pairs``. Each draw is a folder at 256 x 192, in which 12 training images have masks.
Every figure is the mIoU of written masks, on evenly spaced images of the scored split. The same call resumes.
"""

import argparse
import itertools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.recipes import Results, cell
from dclfw import runs
from dclfw.base.spacing import evenly_spaced
from dclfw.core.labels import nearest_labels
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.detect import open_layout
from dclfw.data.loading.choosing import drawn_indices
from dclfw.reports.terminal import print_table
from dclfw.studies.measures.guide import image_sets

_SIZE = (192, 256)
_LABELS = 12
_FROZEN = "facebook/dinov2-small"
_METHODS = ("linear", "suggested", "unet", "segment", "small")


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


def _measure(method: str, root: Path, run: Path) -> dict[str, float]:
    """Return a method's mIoU on a draw's folder, and the seconds of its ``fit``."""
    data = {"data.root": root}
    if method == "unet":
        result = runs.evaluate("resnet18.a1_in1k", {**data, "trainer.precision": "bf16-mixed"}, run, task="finetune")
        return {"mIoU": 100 * result.details["finetune/miou"]}
    found = {}
    model: Path | str = _FROZEN
    if method in ("segment", "small"):
        start = {"init_from": str(root.with_name(root.name.replace("data", "segment")))} if method == "small" else {}
        began = time.perf_counter()
        model = runs.fit(method, {**data, **start, "data.probe_images": 1, "wandb.mode": "disabled"}, run).directory
        found, data = {"fit seconds": time.perf_counter() - began}, {}
    result = runs.predict(model, {**data, "scale": 1}, images=root / "images/val", out=run / "predicted")
    return {**found, "mIoU": 100 * result.details["masks/miou"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--scored", type=int, default=100, help="the most scored images")
    parser.add_argument("--only", nargs="+", default=[""], help="the runs whose names, as segment-dubai-0, start so")
    options = parser.parse_args()
    sets = image_sets(options.data.resolve())
    results: Results = {}
    for draw, images, method in itertools.product(range(options.draws), sets, _METHODS):
        run = options.out.resolve() / f"{method}-{images}-{draw}"
        if not run.name.startswith(tuple(options.only)):
            continue
        kept = run / "scores.json"
        if not kept.is_file():
            is_suggested = method == "suggested"
            folder = run.with_name(f"{'chosen' if is_suggested else 'data'}-{images}-{draw}")
            root = _folder(sets[images], draw, is_suggested, options.scored, folder)
            kept.write_text(json.dumps(_measure(method, root, run)))
        results.setdefault((method, images), []).append(json.loads(kept.read_text()))
    keys = ("mIoU", "fit seconds")
    rows = [[*row, *(cell(draws, key) for key in keys)] for row, draws in results.items()]
    print_table([["method", "images", *keys], *rows])


if __name__ == "__main__":
    main()
