"""A W&B logger that never prompts, never hangs and never stops training."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import wandb
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from dclfw.base.errors import OutOfTime, log
from dclfw.loggers.wandb_journal import POSITION, ROW, STEP, Journal, Row

Mode = Literal["auto", "online", "offline", "disabled"]

# Each gives way to its variable, such as WANDB_FINISH_TIMEOUT.
_SETTINGS: dict[str, Any] = {
    "init_timeout": 30,
    "finish_timeout": 60,
    "finish_timeout_raises": True,
    "silent": True,
    "console": "off",
}
_PROJECT = "dclfw"
_FIT_AGAIN = "run the same command again when the server is back. It sends what is missing, and repeats no training"


@dataclass
class WandbOptions:
    """Where a run goes in W&B. What is not set here is left to W&B's own variables and settings.

    Args:
        mode: "auto" is online if you are logged in and have not told W&B otherwise, and else offline.
        project: The project. By default WANDB_PROJECT, or else "dclfw".
        entity: The user or team.
        name: The run's name. By default WANDB_NAME, or else that of its directory.
        group: The group that it is shown in.
        job_type: Its kind within the group.
        tags: Words to filter it by.
        config: Further keys for its config in W&B.
    """

    mode: Mode = "auto"
    project: str = field(default_factory=lambda: os.environ.get("WANDB_PROJECT") or _PROJECT)
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    job_type: str | None = None
    tags: list[str] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)


def choose_mode(wanted: Mode) -> Mode:
    """Return the mode to log in. It is online only if W&B finds a login, for which nobody is asked."""
    if wanted in ("offline", "disabled"):
        return wanted
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    settings = wandb.setup().settings
    if wanted == "auto" and settings.mode == "disabled":
        return "disabled"
    if wanted == "auto" and settings.mode in ("offline", "dryrun"):
        return "offline"
    mode_before = settings.mode
    silent_before = settings.silent
    settings.mode = "online"  # in any other mode, W&B would not look for a login
    settings.silent = True
    try:
        return "online" if wandb.login(prompt=False, verify=False) else "offline"
    finally:
        settings.mode = mode_before
        settings.silent = silent_before


class SafeWandbLogger(WandbLogger):
    """Logs to one W&B run, each value once, however often training is stopped and resumed.

    If the server cannot be reached it goes offline, and after any other error it only keeps its journal. A run that
    the program has opened itself, as a sweep's function does, is used and left open.

    Args:
        run_dir: The run's directory.
        options: Where the run goes in W&B.
        config: The run's settings.
        run_id: The id of the W&B run.
    """

    _experiment: Any

    def __init__(self, run_dir: Path, options: WandbOptions, config: Mapping[str, Any], run_id: str) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        name = options.name or os.environ.get("WANDB_NAME") or run_dir.name
        place: dict[str, Any] = {"entity": options.entity, "group": options.group, "job_type": options.job_type}
        tags = [*filter(None, os.environ.get("WANDB_TAGS", "").split(",")), *options.tags]
        super().__init__(name, run_dir, id=run_id, project=options.project, tags=tags or None, **place)
        self.mode = options.mode
        self._config = {**options.config, **config}
        self._folder = run_dir / "wandb"
        self._journal: Journal | None = None  # a borrowed run has none
        self._is_resumed = any(self._folder.glob(f"*run-*-{run_id}*"))
        self._has_started = False
        self._has_failed = False
        self._is_borrowed = False
        self._defined_keys: set[str] = set()
        self._remedy = _FIT_AGAIN  # how the user can upload what the server lacks

    @rank_zero_only
    def start(self) -> None:
        """Open the run, send what it lacks, and say where it is."""
        if self._has_started:
            return
        self._has_started = True
        with self._tolerant():
            if wandb.run is not None:
                self._experiment = wandb.run
                self._is_borrowed = True
                wandb.run.config.setdefaults(self._config)
                return
            self._journal = Journal(self._folder, str(self._id))
            self._open_or_go_offline(self._journal)
            if self.mode != "disabled":
                log.info("W&B: %s", self.experiment.url or f"offline. To upload, {self._remedy}")

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.start()
        with self._tolerant():
            row: Row | None = dict(metrics) if step is None else {**metrics, STEP: step}
            if row and self._journal is not None and self.mode != "disabled":
                row = self._journal.add(row)
            if row and not self._has_failed:
                self._send(row)

    @rank_zero_only
    def log_image(self, key: str, images: list[Any], step: int | None = None, **kwargs: Any) -> None:
        with self._tolerant():
            super().log_image(key, images, step, **kwargs)

    @rank_zero_only
    def log_hyperparams(self, params: Any) -> None:
        """The whole config is given when the run opens."""

    @property
    def experiment(self) -> Any:
        self.start()
        return None if self._has_failed else super().experiment

    @rank_zero_only
    def finalize(self, status: str) -> None:
        # Lightning leaves the run open, and the next logger in the process would write into it.
        if self._experiment is None or self._is_borrowed:
            return
        if isinstance(sys.exception(), OutOfTime):
            status = "success"
        try:
            try:
                self._finish(status)
            except ConnectionError:  # W&B's own process is gone, as after a SIGTERM to every process of a job
                self._finish_in_a_new_part(status)
        except Exception as error:
            log.warning("W&B did not get all of the run (%s). To upload the rest, %s", error, self._remedy)
        self._experiment = None
        self._has_failed = True  # so that a late value does not open the run again

    def _open_or_go_offline(self, journal: Journal) -> None:
        try:
            self.mode = choose_mode(self.mode)
            self._open(journal)
        except Exception as error:
            if self.mode in ("offline", "disabled"):
                raise
            log.warning("W&B could not go online (%s), so it logs offline.", str(error).partition("\n")[0])
            wandb.teardown()  # which frees the run's id
            self.mode = "offline"
            self._open(journal)

    def _open(self, journal: Journal) -> None:
        """Open a new part of the run in ``self.mode``, and send it the rows of the journal that the run lacks."""
        sent = journal.count_offline() if self.mode == "offline" else 0
        # `wandb sync` appends a part that resumes, and writes any other from the start of the run's history.
        appends = self._is_resumed or ("WANDB_RUN_ID" in os.environ and "WANDB_RESUME" not in os.environ)
        self._set_init_arguments(journal, appends)
        run = super().experiment
        if self.mode == "disabled":
            return
        self._is_resumed = True
        self._defined_keys = set()
        part = Path(run.dir).parent
        journal.begin(part, run.project, run.entity or None, None if self.mode == "online" else sent)
        self._remedy = self._remedy_for(journal, part, appends)
        run.define_metric("epoch")
        run.define_metric(ROW, hidden=True)
        if self.mode == "online":
            sent = run.summary.get(ROW, 0)
        for row in journal.after(sent):
            self._send(row)

    def _set_init_arguments(self, journal: Journal, appends: bool) -> None:
        """Set what Lightning passes to ``wandb.init``. A run keeps its project and entity unless others are named."""
        settings = {key: value for key, value in _SETTINGS.items() if f"WANDB_{key.upper()}" not in os.environ}
        arguments = self._wandb_init
        arguments.pop("anonymous", None)
        arguments.update(
            mode=self.mode,
            config=self._config,
            resume="allow" if appends else None,
            settings=wandb.Settings(**settings),
            entity=arguments["entity"] or journal.state.get("entity"),
        )
        if arguments["project"] == _PROJECT:
            arguments["project"] = journal.state.get("project", _PROJECT)

    def _remedy_for(self, journal: Journal, part: Path, appends: bool) -> str:
        """Return how the user can upload the run. That is ``wandb sync`` wherever it would send no row twice."""
        if self.mode == "offline" and not journal.state.get("unsure"):
            return f"run: {shlex.join(['wandb', 'sync', *map(str, journal.offline_parts())])}"
        if self.mode == "online" and not appends:
            return f"run: {shlex.join(['wandb', 'sync', '--include-online', str(part)])}"
        return _FIT_AGAIN

    def _send(self, row: Row) -> None:
        if "epoch" in row:
            self._plot_by_epoch(row.keys() - set(POSITION))
        self._experiment.log(row)

    def _plot_by_epoch(self, keys: set[str]) -> None:
        """Have W&B plot these keys against the epoch. Each is named, as Lightning's "*" competes with any pattern."""
        for key in keys - self._defined_keys:
            self._defined_keys.add(key)
            if not key.startswith("step/"):
                self._experiment.define_metric(key, step_metric="epoch")

    def _finish(self, status: str) -> None:
        self._experiment.finish(exit_code=0 if status == "success" else 1)
        if self._journal is not None and self.mode != "disabled" and not self._has_failed:
            self._journal.end()

    def _finish_in_a_new_part(self, status: str) -> None:
        """Start W&B's process again, and give it the rows that the lost one may not have stored."""
        with suppress(ConnectionError):
            wandb.teardown()
        wandb.run = None  # which a failed finish leaves set
        self._experiment = None
        self._has_failed = False
        journal = self._journal
        if journal is not None and (self.mode == "online" or journal.count_offline() < journal.length):
            self._open(journal)
            self._finish(status)

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        """Turn any error in the block into one warning, after which nothing more is sent."""
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                log.warning(
                    "W&B failed (%s: %s). Training goes on, and so does metrics.csv.", type(error).__name__, error
                )
            self._has_failed = True
