"""A plugin that makes a run fail or stop at a chosen step."""

from pathlib import Path

import torch

from support import TINY, UNMEASURED, metrics, weights

FAULT = """
import multiprocessing, os, subprocess, sys
from lightning import Callback

class Fault(Callback):
    def __init__(self, kind: str, step: int, rank: int = 0):
        self.kind, self.step, self.rank = kind, step, rank

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step == self.step and trainer.global_rank == self.rank:
            if number := {"term": 15, "interrupt": 2, "requeue": 10}.get(self.kind):  # to the workers too
                pids = [os.getpid(), *(worker.pid for worker in multiprocessing.active_children())]
                subprocess.run([sys.executable, "-c", f"import os; [os.kill(pid, {number}) for pid in {pids}]"])
            if self.kind == "crash":
                raise SystemExit(9)
            if self.kind == "pixel":
                batch.views[0].images[1, 0, 0, 0] = float("nan")
                print("poisoned", int(batch.ids[1]))

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if self.kind == "gradient" and trainer.global_step == self.step:
            next(module.parameters()).grad.fill_(float("inf"))
"""

LONGER = ("fit", *TINY, "--data.train_size", 32, "--trainer.max_epochs", 3)  # four steps in an epoch
LONGER_BARE = (*LONGER, *UNMEASURED, "--data.val_size", 3)
GENTLE_SGD = ("--model.optimizer", "SGD", "--model.optimizer.lr", 1e-3)  # Adam would magnify rounding


def fault(kind, step, rank=0):
    """Return the flags that cause a fault."""
    Path("fault.py").write_text(FAULT)
    callback = f"{{class_path: Fault, kind: {kind}, step: {step}, rank: {rank}}}"
    return "--plugins", "fault.py", "--trainer.callbacks+", callback


def script_the_probe(monkeypatch, miou_at):
    """Have the probe give ``miou_at(step)`` in every validation, which takes no time."""

    def score(monitor, trainer, module):
        monitor.step = trainer.global_step
        monitor.publish(trainer, module, {"probe/miou": miou_at(trainer.global_step)})

    monkeypatch.setattr("dclfw.ProbeMonitor.on_validation_epoch_end", score)


def assert_identical(first, second):
    assert metrics(first) == metrics(second)
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)
