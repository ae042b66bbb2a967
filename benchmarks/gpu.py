"""All that needs a GPU, in under ten minutes: python -m benchmarks.gpu RESULTS.json [--images DIR] [--quick]

It runs three methods, the recipes for trained models, the benchmarks and the GPU tests, each in a process of its own.
It needs no network, so those models have random weights.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import generated_images
from dclfw import Encoder, View, runs
from dclfw.base.files import place_for, write_text
from dclfw.data.files.listing import list_images
from dclfw.reports.terminal import print_table

_REPO = Path(__file__).resolve().parent.parent
_STEPS = 40  # in each of two epochs, of which the second is timed
_METHODS = {
    # The work of stable-pretraining's published benchmark: a ViT-S/16 learns from both of two views.
    "spectral_global": (256, "--model.encoder.name", "vit_small_patch16_224", "--vars.stride", 16),
    "spectral_pixcontrast": (128,),
    "ibot": (64,),
}
"""Each one's batch size, and any further flags."""
_ALONE = ("step_efficiency", "spectral_loss", "feed")
_WITH_LIGHTLY = ("train_step", "infonce_loss")
_MASKS = 12
_KEPT_OUTPUT = 30_000  # characters


class Part(NamedTuple):
    arguments: tuple[object, ...]
    """Python's."""
    share: float
    """The most that it may take of the time that is left."""


def parts(images: Path, scratch: Path, quick: bool) -> dict[str, Part]:
    """Return the parts in the order to run them in. With ``quick``, they are at a size for a CPU."""
    found = {"machine": Part(("-m", "dclfw", "doctor", "--train", "false", "--json"), 0.1)}
    for name, (batch_size, *flags) in _METHODS.items():
        size = ("--data.batch_size", batch_size, "--data.epoch_size", _STEPS * batch_size, *flags)
        if quick:
            size = ("--config", "cpu", "--data.batch_size", 8, "--data.epoch_size", 32)
        recipe = ("--config", f"methods/{name}", *size)
        short = ("--trainer.max_epochs", 2, "--model.schedule.warmup_epochs", 0.2, "--data.monitor_size", 32)
        where = ("--data.root", images, "--run_dir", scratch / name, "--trainer.devices", 1)
        found[name] = Part(("-m", "dclfw", "fit", *recipe, *short, *where, "--json"), 0.2)
    for name, arguments in _recipes(images, scratch, quick).items():
        alone = ("--run_dir", scratch / name, "--trainer.devices", 1)
        found[name] = Part(("-m", "dclfw", "fit", "--config", name, *arguments, *alone, "--json"), 0.2)
    names = (*_ALONE, *_WITH_LIGHTLY) if importlib.util.find_spec("lightly") else _ALONE
    shrinking = ["--quick"] if quick else []
    found["benchmarks"] = Part(("-m", "benchmarks", *names, "--images", images, "--json", *shrinking), 0.5)
    workers = min(8, max(1, (os.cpu_count() or 1) // 2))
    # Other test files import extras that the machine may lack.
    files = [path for path in sorted(_REPO.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text("utf-8")]
    return {**found, "tests": Part(("-m", "pytest", *files, "-m", "gpu", "-n", workers, "-v", "--tb=short"), 1)}


def _recipes(images: Path, scratch: Path, quick: bool) -> dict[str, tuple[object, ...]]:
    """Return the flags of each recipe that starts from trained models."""
    vit = _as_if_trained(Encoder("vit_small_patch14_dinov2", options={"depth": 3 if quick else 12}), scratch / "vit")
    resnet = _as_if_trained(Encoder("resnet18"), scratch / "resnet")
    steps = 2 if quick else _STEPS
    short = ("--data.root", images, "--data.monitor_size", 32, "--trainer.max_epochs", 2)
    size = ("--vars.teacher_patches", 20) if quick else ("--config", "gpu")
    large = (*size, *short, "--data.epoch_size", steps * (8 if quick else 64), "--model.schedule.warmup_epochs", 0.2)
    student = ("--model.encoder.name", "resnet18", "--model.encoder.pretrained", "false", "--init_from", resnet)
    few_steps = ("--data.root", _with_masks(images, scratch / "labelled"), "--data.epoch_size", 8 * steps)
    teacher = ("--model.teacher.model", vit, *(("--model.teacher.patches", 48) if quick else ()))
    return {
        "distill": (*large, *student, "--model.teacher.model", vit),
        "adapt": (*large, "--init_from", vit),
        "frozen": (*(("--config", "cpu") if quick else ()), "--data.root", images, "--init_from", vit),
        "segment": (*few_steps, *teacher, "--init_from", resnet),
        "small": (*few_steps, *teacher, "--init_from", scratch / "segment", "--trainer.max_epochs", 2),
    }


def _as_if_trained(encoder: Encoder, folder: Path) -> Path:
    encoder(View(torch.rand(4, 3, 56, 56), torch.zeros(4, 4)))  # which gives BatchNorm statistics
    encoder.pretrained = True
    runs.export(encoder, format="timm", out=folder)
    return folder


def _with_masks(images: Path, folder: Path) -> Path:
    """Copy some images. The first get a mask of their brighter half."""
    for index, name in enumerate(list_images(images)[: 2 * _MASKS]):
        with Image.open(images / name) as image:
            image.convert("RGB").save(place_for(folder / f"images/train/{index}.png"))
            gray = np.asarray(image.convert("L"))
        if index < _MASKS:
            mask = (gray > np.median(gray)).astype(np.uint8)
            Image.fromarray(mask).save(place_for(folder / f"masks/train/{index}.png"))
    return folder


def run(arguments: tuple[object, ...], seconds: float) -> dict[str, Any]:
    """Return how Python's command ended, with its JSON or the end of its output. It is stopped after ``seconds``."""
    command, start, pipe = [sys.executable, *map(str, arguments)], time.monotonic(), subprocess.PIPE
    with subprocess.Popen(command, cwd=_REPO, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as process:
        try:
            out, err = process.communicate(timeout=seconds)
            verdict = f"failed with status {process.returncode}" if process.returncode else "ok"
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as cause:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(cause, KeyboardInterrupt):
                raise
            (out, err), verdict = process.communicate(), "out of time"
    found = {"verdict": verdict, "seconds": round(time.monotonic() - start)}
    if verdict == "ok" and "--json" in command:
        return {**found, "result": json.loads(out)}
    return {**found, "output": out[-_KEPT_OUTPUT:], "messages": err[-_KEPT_OUTPUT:]}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file to write, anew after each part")
    parser.add_argument("--images", type=Path, help="a folder of JPEGs, in place of generated ones")
    parser.add_argument("--minutes", type=float, default=9.5, help="the time for all parts (9.5)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, for a rehearsal on a CPU")
    options = parser.parse_args()
    end, results = time.monotonic() + 60 * options.minutes, {}
    path = place_for(options.results)
    paths = os.pathsep.join(filter(None, (str(_REPO), os.environ.get("PYTHONPATH"))))  # dclfw need not be installed
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(PYTHONPATH=paths, DCLFW_CACHE=scratch, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
        os.environ["DCLFW_TEST_GPU"] = "1"
        images = options.images or generated_images(Path(scratch, "images"), 48 if options.quick else 256)
        for name, part in parts(images.resolve(), Path(scratch), options.quick).items():
            print(f"{name} ...", file=sys.stderr)
            results[name] = run(part.arguments, part.share * (end - time.monotonic()))
            write_text(path, json.dumps(results, indent=1))
    rows = [[name, own["verdict"], str(own["seconds"])] for name, own in results.items()]
    print_table([["part", "verdict", "seconds"], *rows])
    return int(any(own["verdict"] != "ok" for own in results.values()))


if __name__ == "__main__":
    sys.exit(main())
