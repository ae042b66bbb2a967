"""What ``fit`` and ``validate`` share: a trainer that writes into a run directory, and the result at the end."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from dclfw.base.errors import OutOfTime, UserError, log
from dclfw.callbacks.base import Diagnostic, callbacks_of
from dclfw.callbacks.health import HealthMonitor
from dclfw.callbacks.speed import SpeedMonitor
from dclfw.callbacks.start import starts_from_weights
from dclfw.config import live
from dclfw.config.experiment import Experiment, dump
from dclfw.data.contract import DenseData
from dclfw.engine import memory
from dclfw.engine.hooks.gpu_arithmetic import GpuArithmetic
from dclfw.engine.processes.launching import Launch
from dclfw.engine.results import Run
from dclfw.engine.run_dir import RunDir, is_main_process
from dclfw.engine.trainer import make_trainer
from dclfw.loggers.metrics_csv import KEYS, CurrentEpoch, MetricsCSV
from dclfw.loggers.wandb_logger import SafeWandbLogger
from dclfw.reports.answer import answer
from dclfw.reports.formatting import health_lines, summary_table
from dclfw.reports.run_report import write_report


def record(
    experiment: Experiment,
    directory: RunDir,
    launch: Launch,
    callbacks: Sequence[Callback],
    work: Callable[[Trainer], object],
    resume: bool,
) -> Run:
    """Give ``work`` a trainer for a built experiment while the directory is locked, and then write the report."""
    settings, options = experiment.resolved(), experiment.config_init["wandb"]
    metrics, health = MetricsCSV(directory.path, resume), HealthMonitor(experiment.config["features.max_patches"])
    pretrained = starts_from_weights(experiment.model)
    unrecorded = live.unrecorded(settings)
    if unrecorded and is_main_process():
        listed = ", ".join(f"{key} ({what})" for key, what in unrecorded.items())
        log.warning("config.yaml could not record %s. To repeat or resume this run, give the same again.", listed)
    experiment.model.fit_to(data := experiment.datamodule)  # whose start may have brought a value range along
    if isinstance(data, DenseData) and is_main_process():
        for line in data.describe():
            log.info("%s", line)
    with directory.owned():
        loggers: list[Logger] = [metrics]
        if settings["trainer"]["logger"] in (None, True) and options.mode != "disabled":
            loggers.insert(0, SafeWandbLogger(directory.path, options, settings, directory.wandb_id(settings, resume)))
        own = [CurrentEpoch(), SpeedMonitor(), health, GpuArithmetic(settings["trainer"]["benchmark"])]
        trainer = _trainer(experiment, directory, launch, [*own, *callbacks], loggers)
        directory.save_config(settings)
        is_finished = True
        try:
            work(trainer)
        except OutOfTime:
            is_finished = False
        except (MisconfigurationException, ValueError, RuntimeError, MemoryError) as error:
            if memory.has_run_out(error):
                raise memory.refusal(error, settings) from error
            if isinstance(error, MisconfigurationException) or _is_lightnings_complaint(error):
                raise UserError(str(error)) from error
            raise
        report, history = directory.path / "report.html", metrics.history
        found = answer(directory.path, settings, history, pretrained, is_finished)
        if trainer.is_global_zero and (metrics.has_logged or not report.exists()):
            notes = {key: note for monitor in callbacks_of(trainer, Diagnostic) for key, note in monitor.notes.items()}
            notes |= {key: f"a live {what}, which config.yaml could not record." for key, what in unrecorded.items()}
            pictures = experiment.config_init["pictures"].pictures
            write_report(report, history, health.findings, notes, pictures, dump(settings), pretrained, found)
    epoch, is_fit = max(history, default=None), trainer.state.fn == "fit"
    latest = {**dict.fromkeys(KEYS), **({} if epoch is None else history[epoch])}
    details = {
        **latest,
        "health": health.findings,
        "epoch": epoch,
        "pretrained": pretrained,
        "finished": is_finished,
        "run_dir": str(directory.path),
    }
    summary = [
        summary_table(history, pretrained),
        *health_lines(health.findings),
        *([] if is_finished else ["The time is up, but the run is not finished. The same command goes on with it."]),
        *([f"{found.text} {found.advice}", *(f"  {line}" for line in found.commands)] * (is_finished and is_fit)),
        f"The run is in {directory.path}",
    ]
    return Run(directory.path, latest, details, summary, history, health.findings, unrecorded)


def _trainer(
    experiment: Experiment, directory: RunDir, launch: Launch, callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> Trainer:
    given = experiment.config_init["trainer"]
    root = Path(given["default_root_dir"] or directory.path)
    if SLURMEnvironment.detect() and (stray := next(root.glob("*hpc_ckpt_*"), None)):
        raise UserError(f"Under SLURM, Lightning would load {stray} in place of this run's weights. Move that file.")
    instead = {"strategy": launch.strategy(given["strategy"]), "plugins": launch.plugins(experiment.trainer_plugins())}
    if given["max_time"] is not None:  # which the guard keeps
        instead |= {"max_time": None, "max_epochs": -1 if given["max_epochs"] is None else given["max_epochs"]}
    return make_trainer(experiment, callbacks, loggers, default_root_dir=root, **instead)


def _is_lightnings_complaint(error: Exception) -> bool:
    """Lightning checks some settings, such as val_check_interval or a monitored key, only once the run is under way."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").startswith(("lightning.pytorch.callbacks", "lightning.pytorch.loops"))
