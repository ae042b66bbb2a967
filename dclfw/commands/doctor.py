"""``dclfw doctor``: what this machine has, and whether training on it computes what it should."""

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
from dclfw.config.loading import best_precision
from dclfw.config.request import Overrides, Request
from dclfw.data.views.crop import Crop
from dclfw.datamodules.dataset import DatasetData
from dclfw.engine.arguments import only_options
from dclfw.engine.processes.apart import ProcessFailedError, call_apart
from dclfw.engine.results import Diagnosis, Table
from dclfw.engine.scope import job
from dclfw.engine.training import carry_out
from dclfw.loggers.wandb_logger import choose_mode
from dclfw.options.commands import DoctorOptions
from dclfw.storage.cache import cache_dir

_LIBRARIES = ("torch", "torchvision", "lightning", "timm", "torchmetrics", "wandb", "numpy", "pillow", "transformers")
_GB = 2**30
_SHARED_MEMORY = Path("/dev/shm")
_STEPS = 4
_FEWEST_IMAGES = 8  # in a step
_WAIT = timedelta(minutes=2)  # for a rank that does not answer
# A network without batch statistics, and plain SGD, so that any number of devices computes the same.
_RECIPE = {
    "model.encoder.name": "test_convnext",
    "model.projector": "MLP(16)",
    "model.optimizer": "SGD(lr=0.01)",
    "trainer.max_epochs": 1,
    "trainer.limit_val_batches": 0,
    "trainer.enable_checkpointing": False,
    "trainer.enable_progress_bar": False,
    "wandb.mode": "disabled",
}


class _Trial(NamedTuple):
    """The hardware of one short training run."""

    accelerator: str
    devices: int | list[int]
    precision: str = "32-true"

    @property
    def tolerance(self) -> float:
        """The share by which the trial's loss may differ from the CPU's."""
        if self.precision != "32-true":
            return 5e-2
        if self.accelerator != "cpu":
            return 1e-2  # a GPU convolves in TF32
        return 1e-3


class _Verdict(NamedTuple):
    """How a trial went. It has no loss if it failed."""

    loss: float | None
    difference: float | None
    verdict: str


@job()
def doctor(overrides: Overrides = None) -> Diagnosis:
    """Describe this machine, train a few steps on each device and across them, and compare the losses with the CPU's.

    With ``{"train": False}`` it only describes. It contacts no server, and shows no key.
    """
    options = only_options(Request.of((), overrides), DoctorOptions, "doctor")
    facts = _facts()
    verdicts = _judge(_trials()) if options.train else {}
    failures = [f"{name}: {row.verdict}" for name, row in verdicts.items() if row.verdict != "ok"]

    summary: list[str | Table] = [f"{key + ':':<15}{value}" for key, value in facts.items()]
    if verdicts:
        summary.append(_table(verdicts))
    summary += failures
    losses = {name: row.loss for name, row in verdicts.items()}
    details = {**facts, "trials": {name: row._asdict() for name, row in verdicts.items()}}
    return Diagnosis(None, losses, details, summary, failures)


def _facts() -> dict[str, str]:
    facts = {"dclfw": __version__, "python": f"{platform.python_version()} on {platform.platform()}"}
    for library in _LIBRARIES:
        facts[library] = _version_of(library)
    facts["CPU"] = f"{available_cores()} cores with {torch.backends.cpu.get_cpu_capability()}"
    facts["GPUs"] = f"{torch.cuda.device_count() or 'none'} (torch is built for {_torch_build()})"
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        facts[f"GPU {index}"] = f"{gpu.name}, {gpu.total_memory / _GB:.0f} GB"
    facts["precision"] = ", ".join(f"{word} is {best_precision({'precision': word})}" for word in ("auto", "fastest"))
    facts["shared memory"] = _shared_memory()
    facts["cache"] = str(cache_dir())
    facts["W&B"] = _wandb_state()
    return facts


def _version_of(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "absent"


def _torch_build() -> str:
    if not torch.version.cuda:
        return "the CPU alone"
    if not torch.cuda.device_count():
        return f"CUDA {torch.version.cuda}"
    return f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"


def _shared_memory() -> str:
    if not _SHARED_MEMORY.is_dir():
        return "not limited"
    free_gb = shutil.disk_usage(_SHARED_MEMORY).free / _GB
    if free_gb < 1:
        return f"{free_gb:.1f} GB free, which is little for loader workers. Give a container --shm-size 8g."
    return f"{free_gb:.1f} GB free"


def _wandb_state() -> str:
    try:
        mode = choose_mode("auto")
    except wandb.Error as error:
        return f"runs would log offline, because its settings are faulty: {str(error).splitlines()[0]}"
    if mode == "online":
        return "runs would be online"
    return f"runs would be {mode}, as there is no login or W&B is told so"


def _trials() -> dict[str, _Trial]:
    """Return the trials by name. The first is the one that the others are compared with."""
    gpus = torch.cuda.device_count()
    trials = {"the CPU": _Trial("cpu", 1)}
    for index in range(gpus):
        trials[f"GPU {index}"] = _Trial("cuda", [index])

    fastest = best_precision({"precision": "fastest"})
    if fastest != "32-true" and gpus:
        trials[f"GPU 0 in {fastest}"] = _Trial("cuda", 1, fastest)
    elif fastest != "32-true":
        trials[f"the CPU in {fastest}"] = _Trial("cpu", 1, fastest)

    if gpus > 1:
        trials[f"{gpus} GPUs"] = _Trial("cuda", gpus)
    else:
        trials["2 CPU processes"] = _Trial("cpu", 2)
    return trials


def _judge(trials: dict[str, _Trial]) -> dict[str, _Verdict]:
    """Run the trials, and compare each one's loss with that of the first."""
    images = math.lcm(_FEWEST_IMAGES, max(1, torch.cuda.device_count()))  # so that all devices get as many
    verdicts: dict[str, _Verdict] = {}
    cpu_loss = math.nan
    for name, trial in trials.items():
        log.info("Training on %s ...", name)
        is_first = not verdicts
        try:
            with tempfile.TemporaryDirectory() as folder:
                work = partial(_loss, trial, images, folder)
                loss = work() if is_first else call_apart(work, threads=1)  # a faulty GPU can end its process
        except (UserError, ProcessFailedError) as error:
            verdicts[name] = _Verdict(None, None, f"failed: {error}")
            continue
        if is_first:
            cpu_loss = loss or math.nan  # nothing can be compared with a loss of 0
            difference = 0.0
        else:
            difference = abs(loss / cpu_loss - 1)
        verdicts[name] = _Verdict(loss, difference, "ok" if difference <= trial.tolerance else "differs from the CPU")
    return verdicts


def _loss(trial: _Trial, images: int, folder: str) -> float:
    """Return the mean loss of a few steps with ``images`` in each."""
    processes = trial.devices if isinstance(trial.devices, int) else 1
    pictures = torch.rand(_STEPS * images + 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    views = {"crop": Crop(32, count=2, scale=(0.5, 1))}
    data = DatasetData(pictures[2:], pictures[:2], batch_size=images // processes, views=views)
    hardware: dict[str, Any] = {f"trainer.{key}": value for key, value in trial._asdict().items()}
    if processes > 1:
        hardware["trainer.strategy"] = DDPStrategy(timeout=_WAIT)
    request = Request.of("folder", {**_RECIPE, **hardware, "data": data}, run_dir=folder)
    log.disabled = True  # the run's notes are about nothing of the user's
    try:
        return carry_out(request).metrics["train/loss"]
    finally:
        log.disabled = False


def _table(verdicts: dict[str, _Verdict]) -> Table:
    table = [["trial", "loss", "difference", "verdict"]]
    for name, row in verdicts.items():
        if row.loss is None:
            table.append([name, "-", "-", "failed"])
        else:
            table.append([name, f"{row.loss:.6g}", f"{row.difference:.6g}", row.verdict])
    return table
