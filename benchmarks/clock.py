"""Timing the parts of a whole ``dclfw fit``."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer


class Clock(Callback):
    """Writes how long a fit and its validations took, when its first step began, and the process's peak memory."""

    def __init__(self, path: str) -> None:
        self.path, self._validating, self._first_step = Path(path), 0.0, 0.0

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._started = self._mark = time.time()

    def on_train_batch_start(self, *args: Any) -> None:
        self._first_step = self._first_step or time.time()

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.sanity_checking:  # the untrained reference counts from the start, with its calibration
            self._mark = time.time()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._validating += time.time() - self._mark

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        seconds, peak = time.time() - self._started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        found = {"seconds": seconds, "diagnostics": self._validating, "first step": self._first_step, "megabytes": peak}
        self.path.write_text(json.dumps(found))


def python(*arguments: object, **options: Any) -> float:
    """Run Python to its end, and return the wall time in seconds."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=sys.stderr, **options)
    return time.perf_counter() - start


def clocked_fit(run_dir: Path, *flags: object, **options: Any) -> dict[str, float]:
    """Return what ``Clock`` finds, with the seconds of the whole ``command`` and those until its ``first step``."""
    path, start = run_dir / "clock.json", time.time()
    clock = json.dumps({"class_path": f"{__name__}.Clock", "path": str(path)})
    own = (f"--run_dir={run_dir}", "--wandb.mode=offline", f"--trainer.callbacks+={clock}")
    seconds = python("-m", "dclfw", "fit", *flags, *own, **options)
    found = json.loads(path.read_text())
    return {**found, "command": seconds, "first step": found["first step"] - start}
