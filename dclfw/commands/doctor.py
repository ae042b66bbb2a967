"""``doctor``: what this machine has, and whether training on it computes what it should."""

import importlib.metadata
import math
import platform
import shutil
import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import wandb
from lightning.pytorch.strategies import DDPStrategy

from dclfw import __version__
from dclfw.base.distributed import available_cores
from dclfw.base.errors import UserError, log
from dclfw.commands.fit import fit
from dclfw.config.loading import best_precision
from dclfw.config.request import Overrides, Request
from dclfw.data.views.crop import Crop
from dclfw.datamodules.dataset import DatasetData
from dclfw.engine.processes.apart import ProcessFailedError, call_apart
from dclfw.engine.results import Diagnosis
from dclfw.engine.scope import job
from dclfw.loggers.wandb_logger import choose_mode
from dclfw.storage.cache import cache_dir

_LIBRARIES = ("torch", "torchvision", "lightning", "timm", "torchmetrics", "wandb", "numpy", "pillow", "transformers")
_SHARED_MEMORY, _ENOUGH_SHARED = Path("/dev/shm"), 2**30
_STEPS, _FEWEST_IMAGES = 4, 8
_WAIT = timedelta(minutes=2)  # for a rank that does not answer
# A network without batch statistics, and plain SGD, so that any number of devices computes the same.
_RECIPE = {
    **{"model.encoder.name": "test_convnext", "model.projector": "MLP(16)"},
    **{"model.optimizer": "SGD(lr=0.01)", "trainer.max_epochs": 1, "trainer.limit_val_batches": 0},
    **{"trainer.enable_checkpointing": False, "trainer.enable_progress_bar": False, "wandb.mode": "disabled"},
}


class _Trial(NamedTuple):
    accelerator: str
    devices: int | list[int]
    precision: str = "32-true"

    @property
    def tolerance(self) -> float:
        """The share by which its loss may differ from the CPU's. A GPU convolves in TF32."""
        return 5e-2 if self.precision != "32-true" else 1e-3 if self.accelerator == "cpu" else 1e-2


@job()
def doctor(overrides: Overrides = None) -> Diagnosis:
    """Describe this machine, train a few steps on each device and across them, and compare the losses with the CPU's.

    With ``{"train": False}`` it only describes. It contacts no server, and shows no key.
    """
    request = Request.of((), overrides)
    is_training = request.take("train", bool, True)
    request.refuse_the_rest("doctor")
    facts, trials = _facts(), _trials() if is_training else {}
    images = math.lcm(_FEWEST_IMAGES, max(1, torch.cuda.device_count()))
    rows: dict[str, dict[str, Any]] = {}
    for name, trial in trials.items():
        log.info("Training on %s ...", name)
        try:
            with tempfile.TemporaryDirectory() as folder:
                work = partial(_loss, trial, images, folder)
                loss = call_apart(work, threads=1) if rows else work()  # a faulty GPU can end its process
            difference = abs(loss / (next(iter(rows.values()))["loss"] or math.nan) - 1) if rows else 0.0
            verdict = "ok" if difference <= trial.tolerance else "differs from the CPU"
            rows[name] = {"loss": loss, "difference": difference, "verdict": verdict}
        except (UserError, ProcessFailedError) as error:
            rows[name] = {"loss": None, "difference": None, "verdict": f"failed: {error}"}
    failures = [f"{name}: {row['verdict']}" for name, row in rows.items() if row["verdict"] != "ok"]
    table = [["trial", "loss", "difference", "verdict"]] + [
        [
            name,
            *(f"{row[key]:.6g}" if row["loss"] else "-" for key in ("loss", "difference")),
            row["verdict"].split(":")[0],
        ]
        for name, row in rows.items()
    ]
    summary = [*(f"{key + ':':<15}{value}" for key, value in facts.items()), *[table] * bool(rows), *failures]
    losses = {name: row["loss"] for name, row in rows.items()}
    return Diagnosis(None, losses, {**facts, "trials": rows}, summary, failures)


def _facts() -> dict[str, str]:
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    shared = shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else math.inf
    advice = ", which is little for loader workers. Give a container --shm-size 8g." * (shared < _ENOUGH_SHARED)
    cuda = (
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}" if gpus else f"CUDA {torch.version.cuda}"
    )
    return {
        "dclfw": __version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
        **{
            name: next((own.version for own in importlib.metadata.distributions(name=name)), "absent")
            for name in _LIBRARIES
        },
        "CPU": f"{available_cores()} cores with {torch.backends.cpu.get_cpu_capability()}",
        "GPUs": f"{len(gpus) or 'none'} (torch is built for {cuda if torch.version.cuda else 'the CPU alone'})",
        **{f"GPU {index}": f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GB" for index, gpu in enumerate(gpus)},
        "precision": ", ".join(f"{word} is {best_precision({'precision': word})}" for word in ("auto", "fastest")),
        "shared memory": "not limited" if math.isinf(shared) else f"{shared / 2**30:.1f} GB free{advice}",
        "cache": str(cache_dir()),
        "W&B": _wandb_state(),
    }


def _wandb_state() -> str:
    try:
        mode = choose_mode("auto")
    except wandb.Error as error:
        return f"runs would log offline, because its settings are faulty: {str(error).splitlines()[0]}"
    return f"runs would be {mode}" + ("" if mode == "online" else ", as there is no login or W&B is told so")


def _trials() -> dict[str, _Trial]:
    """Return the trials by name. The first is the one that the others are compared with."""
    count, mixed = torch.cuda.device_count(), best_precision({"precision": "fastest"})
    trials = {"the CPU": _Trial("cpu", 1), **{f"GPU {index}": _Trial("cuda", [index]) for index in range(count)}}
    if mixed != "32-true":
        trials[f"{'GPU 0' if count else 'the CPU'} in {mixed}"] = _Trial("cuda" if count else "cpu", 1, mixed)
    return trials | ({f"{count} GPUs": _Trial("cuda", count)} if count > 1 else {"2 CPU processes": _Trial("cpu", 2)})


def _loss(trial: _Trial, images: int, folder: str) -> float:
    """Return the mean loss of a few steps with ``images`` in each."""
    processes = trial.devices if isinstance(trial.devices, int) else 1
    pictures = torch.rand(_STEPS * images + 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    views = {"crop": Crop(32, count=2, scale=(0.5, 1))}
    data = DatasetData(pictures[2:], pictures[:2], batch_size=images // processes, views=views)
    hardware = {f"trainer.{key}": value for key, value in trial._asdict().items()}
    if processes > 1:
        hardware["trainer.strategy"] = DDPStrategy(timeout=_WAIT)
    log.disabled = True  # the run's notes are about nothing of the user's
    try:
        return fit("folder", {**_RECIPE, **hardware, "data": data}, folder).metrics["train/loss"]
    finally:
        log.disabled = False
