"""How time and memory grow with the data: ``python -m benchmarks.scale``. It needs Linux, and prints JSON."""

import argparse
import itertools
import json
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.clock import clocked_fit
from benchmarks.harness import Row, timed
from dclfw import Crop, FolderData
from dclfw.data.files.listing import list_images

_IMAGENET = 1_281_167
_SHORT = ("--trainer.max_epochs=1", "--data.epoch_size=640", "--trainer.num_sanity_val_steps=0")


def listing(images: Path, scratch: Path) -> Row:
    """ImageNet's number of files, as links to one tiny JPEG per folder, and a worker's memory while it reads them."""
    root = scratch / "imagenet"
    for number in range(1000):
        (folder := root / "train" / f"n{number:08}").mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(first := folder / f"n{number:08}_{number}.JPEG")
        for index in range(number + 1000, _IMAGENET, 1000):
            os.link(first, f"{folder}/n{number:08}_{index}.JPEG")
    time.sleep(2)  # a folder that has only just changed is not trusted to stay as it is

    def data() -> FolderData:
        return FolderData(str(root), batch_size=1000, num_workers=1, views={"view": Crop(8)})

    row: Row = {start: timed(lambda: data().check()) for start in ("first_seconds", "later_seconds")}
    batches: Any = iter(data().train_dataloader())
    memory = Path(f"/proc/{batches._workers[0].pid}/smaps_rollup")
    row["worker_megabytes"] = {}
    for done, _ in enumerate(itertools.islice(batches, 200), start=1):
        if done in (10, 100, 200):  # by then, the shuffled order has touched every page of the list
            private = sum(map(int, re.findall(r"Private_Dirty: +(\d+)", memory.read_text())))
            row["worker_megabytes"][1000 * done] = private * 1024 / 1e6
    return row


def tenfold(images: Path, scratch: Path) -> Row:
    """One short epoch of the `folder` recipe, and the same with ten times the images, the batch or the monitor set."""
    originals = [Path(shutil.copy(images / name, scratch / f"{n}.jpg")) for n, name in enumerate(list_images(images))]
    for name, splits in {"usual": {"train": 1, "val": 10}, "larger": {"train": 10, "val": 10}}.items():
        for split, times in splits.items():
            (scratch / name / split).mkdir(parents=True)
            for turn, original in itertools.product(range(times), originals):
                os.link(original, scratch / name / split / f"{turn}-{original.name}")
    return {
        "usual": _fit(scratch / "usual", scratch, *_SHORT),
        "images": _fit(scratch / "larger", scratch, *_SHORT),
        "batch": _fit(scratch / "usual", scratch, *_SHORT, "--data.batch_size=160"),
        "monitor": _fit(scratch / "usual", scratch, *_SHORT, "--data.monitor_size=1280"),
    }


def recipe(images: Path, scratch: Path) -> Row:
    """The whole `folder` recipe."""
    return _fit(images, scratch)


def _fit(root: Path, scratch: Path, *flags: str) -> Row:
    return clocked_fit(Path(tempfile.mkdtemp(dir=scratch)), "--config=folder", f"--data.root={root}", *flags)


if __name__ == "__main__":
    known = {measure.__name__: measure for measure in (listing, tenfold, recipe)}
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of a few hundred JPEGs")
    parser.add_argument("--only", choices=known)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DCLFW_CACHE"] = scratch
        names = [args.only] if args.only else known
        print(json.dumps({name: known[name](args.images.absolute(), Path(scratch)) for name in names}, indent=1))
