"""What ``fit`` and ``validate`` share: a trainer that writes into a run directory, and the result at the end."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from dclfw.base.errors import OutOfTime, UserError, log
from dclfw.base.files import read_text
from dclfw.callbacks.base import Diagnostic, callbacks_of, class_names_of
from dclfw.callbacks.health import HealthMonitor
from dclfw.callbacks.masks import MaskMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.callbacks.speed import SpeedMonitor
from dclfw.callbacks.start import starts_from_weights
from dclfw.config import live
from dclfw.config.experiment import Experiment
from dclfw.config.merge import Config
from dclfw.data.contract import DenseData
from dclfw.engine import memory
from dclfw.engine.hooks.gpu_arithmetic import GpuArithmetic
from dclfw.engine.processes.launching import Launch
from dclfw.engine.results import Run
from dclfw.engine.run_dir import RunDir, is_main_process
from dclfw.engine.trainer import make_trainer
from dclfw.loggers.metrics_csv import KEYS, CurrentEpoch, MetricsCSV
from dclfw.loggers.wandb_logger import SafeWandbLogger
from dclfw.reports.answer import Answer, answer
from dclfw.reports.formatting import class_table, health_lines, summary_table
from dclfw.reports.run_report import write_report
from dclfw.storage.history import History

_CHECKS_SETTINGS_LATE = ("lightning.pytorch.callbacks", "lightning.pytorch.loops")


class _Ending(NamedTuple):
    """What is known of a run when its trainer has returned."""

    history: History
    findings: dict[str, str] | None
    """Each fault with its remedy, or None if the run has not been judged."""
    unrecorded: dict[str, str]
    """The live objects that ``config.yaml`` holds only the name of, by key."""
    pretrained: bool
    is_finished: bool
    answer: Answer


def record(
    experiment: Experiment,
    directory: RunDir,
    launch: Launch,
    callbacks: Sequence[Callback],
    work: Callable[[Trainer], object],
    resume: bool,
) -> Run:
    """Give ``work`` a trainer for a built experiment while the directory is locked, and then write the report.

    Args:
        experiment: The built experiment.
        directory: Where the run is written.
        launch: How its processes are started.
        callbacks: The callbacks besides those that every run has.
        work: Fits or validates with the trainer that it is given.
        resume: Whether the run goes on from the directory's history.
    """
    settings = experiment.resolved()
    metrics = MetricsCSV(directory.path, resume)
    health = HealthMonitor(experiment.config["features.max_patches"])
    pretrained = starts_from_weights(experiment.model)
    unrecorded = live.unrecorded(settings)
    if unrecorded and is_main_process():
        listed = ", ".join(f"{key} ({what})" for key, what in unrecorded.items())
        log.warning("config.yaml could not record %s. To repeat or resume this run, give the same again.", listed)
    data = experiment.datamodule
    experiment.model.fit_to(data)  # again, because the weights that it starts from may have brought a value range
    if isinstance(data, DenseData) and is_main_process():
        for line in data.describe():
            log.info("%s", line)

    with directory.owned():
        loggers = [*_wandb_loggers(experiment, directory, settings, resume), metrics]
        always = [CurrentEpoch(), SpeedMonitor(), health, GpuArithmetic(settings["trainer"]["benchmark"])]
        always.append(MaskMonitor())
        trainer = _trainer(experiment, directory, launch, [*always, *callbacks], loggers)
        directory.save_config(settings)
        is_finished = _run_to_its_end(work, trainer, settings)
        verdict = answer(directory.path, settings, metrics.history, pretrained, is_finished)
        ending = _Ending(metrics.history, health.findings, unrecorded, pretrained, is_finished, verdict)
        report = directory.path / "report.html"
        # A call that had nothing left to do has no pictures and no notes, so the earlier report stays.
        if trainer.is_global_zero and (metrics.has_logged or not report.exists()):
            _write_report(report, experiment, trainer, read_text(directory.config), ending)
    return _result(directory.path, ending, is_fit=trainer.state.fn == "fit")


def _wandb_loggers(experiment: Experiment, directory: RunDir, settings: Config, resume: bool) -> list[Logger]:
    """Return the W&B logger, or none if it is disabled or the user has chosen the trainer's loggers."""
    options = experiment.config_init["wandb"]
    if options.mode == "disabled" or settings["trainer"]["logger"] not in (None, True):
        return []
    return [SafeWandbLogger(directory.path, options, settings, directory.wandb_id(settings, resume))]


def _trainer(
    experiment: Experiment, directory: RunDir, launch: Launch, callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> Trainer:
    """Create the trainer, with the arguments that the directory, the launch and the guard decide."""
    given = experiment.config_init["trainer"]
    root = Path(given["default_root_dir"] or directory.path)
    if SLURMEnvironment.detect():
        stray = next(root.glob("*hpc_ckpt_*"), None)
        if stray is not None:
            raise UserError(
                f"Under SLURM, Lightning would load {stray} in place of this run's weights. Move that file."
            )
    instead = {"strategy": launch.strategy(given["strategy"]), "plugins": launch.plugins(experiment.trainer_plugins())}
    if given["max_time"] is not None:
        instead["max_time"] = None  # the guard keeps the time
        if given["max_epochs"] is None:
            instead["max_epochs"] = -1  # as Lightning would have chosen with a max_time
    return make_trainer(experiment, callbacks, loggers, default_root_dir=root, **instead)


def _run_to_its_end(work: Callable[[Trainer], object], trainer: Trainer, settings: Config) -> bool:
    """Do the work, and tell whether it was finished in its time. A mistake in the settings becomes a ``UserError``."""
    try:
        work(trainer)
    except OutOfTime:
        return False
    except (MisconfigurationException, ValueError, RuntimeError, MemoryError) as error:
        if memory.has_run_out(error):
            raise memory.refusal(error, settings) from error
        if _is_lightnings_complaint(error):
            raise UserError(str(error)) from error
        raise
    return True


def _is_lightnings_complaint(error: Exception) -> bool:
    """Tell whether Lightning has refused a setting once the run was under way.

    For ``val_check_interval`` and for a monitored key it raises a plain ``ValueError`` or ``RuntimeError``. Only the
    place where that was raised tells it from a bug in a model, whose traceback the user needs.
    """
    if isinstance(error, MisconfigurationException):
        return True
    innermost_frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return innermost_frame.f_globals.get("__name__", "").startswith(_CHECKS_SETTINGS_LATE)


def _write_report(path: Path, experiment: Experiment, trainer: Trainer, config: str, ending: _Ending) -> None:
    """Write the report, with the monitors' notes and pictures, and with ``config``, the text of ``config.yaml``."""
    notes: dict[str, str] = {}
    for monitor in callbacks_of(trainer, Diagnostic):
        notes |= monitor.notes
    for key, what in ending.unrecorded.items():
        notes[key] = f"a live {what}, which config.yaml could not record."
    pictures = experiment.config_init["pictures"].pictures
    classes = _class_table(trainer, ending.pretrained)
    history, findings, pretrained = ending.history, ending.findings, ending.pretrained
    write_report(path, history, findings, notes, pictures, config, pretrained, ending.answer, classes)


def _class_table(trainer: Trainer, pretrained: bool) -> list[list[str]]:
    """Return each class's IoU under the run's own masks, or else under the probe before and after training."""
    columns = {}
    for probe in callbacks_of(trainer, ProbeMonitor):
        if probe.counts is not None:
            columns = {"start" if pretrained else "untrained": probe.start_counts, "IoU": probe.counts}
    for masks in callbacks_of(trainer, MaskMonitor):
        if masks.counts is not None:
            columns = {"IoU": masks.counts}
    return class_table({title: own for title, own in columns.items() if own is not None}, class_names_of(trainer))


def _result(directory: Path, ending: _Ending, is_fit: bool) -> Run:
    """Return what the command prints, and what a program gets."""
    epoch = max(ending.history, default=None)
    latest: dict[str, float | None] = dict.fromkeys(KEYS)
    if epoch is not None:
        latest.update(ending.history[epoch])
    details = {
        **latest,
        "health": ending.findings,
        "epoch": epoch,
        "pretrained": ending.pretrained,
        "finished": ending.is_finished,
        "run_dir": str(directory),
    }
    lines = health_lines(ending.findings)
    if not ending.is_finished:
        lines.append("The time is up, but the run is not finished. The same command goes on with it.")
    elif is_fit:
        lines.append(f"{ending.answer.text} {ending.answer.advice}")
        lines += [f"  {command}" for command in ending.answer.commands]
    lines.append(f"The run is in {directory}")
    table = summary_table(ending.history, ending.pretrained)
    return Run(directory, latest, details, [table, *lines], ending.history, ending.findings, ending.unrecorded)
