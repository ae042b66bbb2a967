"""The time and memory of `Across(40)` on cached features: python -m benchmarks.frozen TRAIN_IMAGES VAL_IMAGES

It needs Linux, and prints JSON.
"""

import argparse
import itertools
import json
import os
import resource
import shutil
import tempfile
from pathlib import Path

from benchmarks.clock import clocked_fit, python
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.listing import list_images

_IMAGES = 160
_STRATEGIES = ("Across(40)", "Across(41)")  # a comparison takes two
_MORE_SEEDS = 2


def _folder(train: Path, val: Path, times: int, root: Path) -> Path:
    """Return a folder that holds each of 160 training images so many times, which all share their cached features."""
    shutil.copytree(val, root / "val")
    (root / "train").mkdir()
    names = list_images(train)
    for turn, index in itertools.product(range(times), evenly_spaced(len(names), _IMAGES)):
        original = train / names[index]
        shutil.copy(original, root / "train" / f"{turn}-{index}{original.suffix}")
    return root


def _cpu_seconds_of_compare(root: Path, seeds: int, run_dir: Path) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    flags = ("--config=frozen", f"--data.root={root}", f"--seeds={seeds}", f"--run_dir={run_dir}")
    python("-m", "dclfw", "compare", *flags, "--strategies", *_STRATEGIES, env={**os.environ, "OMP_NUM_THREADS": "1"})
    return spent() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a folder of 160 images or more")
    parser.add_argument("val", type=Path, help="a folder of other images")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        usual, larger = (_folder(options.train, options.val, times, scratch / f"data{times}") for times in (1, 10))
        fits = {
            key: clocked_fit(scratch / key, "--config=frozen", f"--data.root={root}", "--data.max_images=null")
            for key, root in {"first": usual, "cached": usual, "tenfold": larger}.items()
        }
        few, many = (_cpu_seconds_of_compare(usual, seeds, scratch / f"c{seeds}") for seeds in (1, 1 + _MORE_SEEDS))
    # The difference leaves out the imports, as these runs share a process. Without masks there is no probe.
    seconds = (many - few) / (_MORE_SEEDS * len(_STRATEGIES))
    print(json.dumps({"CPU seconds of a run in compare": seconds, **fits}, indent=1))


if __name__ == "__main__":
    main()
