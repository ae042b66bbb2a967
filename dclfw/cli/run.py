"""What ``fit`` and ``validate`` share: a trainer that writes into a run directory, and the summary at the end."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from dclfw.callbacks.base import Diagnostic
from dclfw.callbacks.csv_logger import MetricsCSV
from dclfw.callbacks.health import HealthMonitor
from dclfw.callbacks.loss import LossMonitor
from dclfw.callbacks.speed import SpeedMonitor
from dclfw.callbacks.wandb_logger import SafeWandbLogger, choose_mode
from dclfw.cli.commands.plugins import describe
from dclfw.cli.config import load_config
from dclfw.cli.experiment import Experiment, dump
from dclfw.cli.flags import Flags
from dclfw.cli.run_dir import RunDir
from dclfw.errors import UserError
from dclfw.reports.run_report import write_report


def parse_experiment(flags: Flags) -> Experiment:
    """The experiment that the flags describe. Exits after answering --print_config or a --KEY.help."""
    for switch, value in flags.switches.items():
        if switch.endswith(".help"):
            print(describe(value or ("Trainer" if switch == "trainer.help" else None), flags.plugins))
            raise SystemExit(0)
    experiment = Experiment(load_config(flags))
    if "print_config" in flags.switches:
        print(dump(experiment.resolved()), end="")
        raise SystemExit(0)
    return experiment


def run_dir_of(experiment: Experiment, flags: Flags, suffix: str = "") -> RunDir:
    return RunDir(experiment.config["run_dir"], (Path(flags.configs[0]).stem if flags.configs else "run") + suffix)


def _is_lightnings_complaint(error: Exception) -> bool:
    """Lightning checks some settings, such as val_check_interval or a monitored key, only once the run is under way."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").startswith(("lightning.pytorch.callbacks", "lightning.pytorch.loops"))


class Run:
    """An experiment that has been built, in its directory."""

    def __init__(self, experiment: Experiment, directory: RunDir, resume: bool = False, with_loss: bool = True) -> None:
        self.experiment, self.directory, self.resume = experiment, directory, resume
        self.health = HealthMonitor(experiment.config["features.max_patches"])
        self._losses = [LossMonitor()] if with_loss else []
        self.metrics = MetricsCSV(directory.path, resume)

    @contextmanager
    def trainer(self, callbacks: Sequence[Callback] = ()) -> Iterator[Trainer]:
        """Own the directory for the length of the block, and write the report after it."""
        settings, pictures = self.experiment.resolved(), self.experiment.config_init["pictures"]
        with self.directory.owned():
            loggers: list[Logger] = [self.metrics]
            options = self.experiment.config_init["wandb"]
            if settings["trainer"]["logger"] in (None, True) and choose_mode(options.mode) != "disabled":
                run_id = self.directory.wandb_id(self.resume)
                loggers.insert(0, SafeWandbLogger(self.directory.path, options, settings, run_id))
            trainer = self.experiment.make_trainer([*self._losses, SpeedMonitor(), self.health, *callbacks], loggers)
            self.directory.save_config(settings)
            try:
                yield trainer
            except (MisconfigurationException, ValueError, RuntimeError) as error:
                if isinstance(error, MisconfigurationException) or _is_lightnings_complaint(error):
                    raise UserError(str(error)) from error
                raise
            report = self.directory.path / "report.html"
            if trainer.is_global_zero and (self.metrics.has_logged or not report.exists()):
                diagnostics = [callback for callback in trainer.callbacks if isinstance(callback, Diagnostic)]  # type: ignore[attr-defined]
                notes = {key: note for callback in diagnostics for key, note in callback.notes.items()}
                write_report(
                    report, self.metrics.history, self.health.findings, notes, pictures.pictures, dump(settings)
                )
