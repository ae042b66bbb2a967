"""A run's directory: where it is, and who owns it."""

import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

from dclfw.base.errors import UserError
from dclfw.base.files import adopt, read_text, refuse_users_files, write_text
from dclfw.base.ledger import Ledger
from dclfw.config.experiment import dump
from dclfw.config.merge import Config
from dclfw.config.recipes import parse_yaml, read_config
from dclfw.data.files.listing import OWN_MARK, mark_own
from dclfw.engine.processes import slurm
from dclfw.loggers.wandb_journal import start_journal
from dclfw.storage.history import HISTORY

_HANDED_DOWN = "DCLFW_RUN_DIR"  # the variable by which rank 0 tells the other ranks its default directory
_CHECKPOINTS = ("last.ckpt", "previous.ckpt", "best.ckpt")
# What shows that a directory has results, although its ledger was never written or was left out of a copy.
_TRACES = (OWN_MARK, "checkpoints/last.ckpt", "source.json", "*_config.yaml", "*/finished.json", "cells/*.json")


def is_main_process() -> bool:
    """Tell whether this is rank 0. Unlike ``trainer.is_global_zero``, it is right before the processes have met."""
    return not rank_zero_only.rank  # type: ignore[attr-defined]


def sweep_trial() -> str | None:
    """Return a file name for the trial that a W&B agent has started this process for, if it has."""
    trial = os.environ.get("WANDB_RUN_ID")
    if not trial or not os.environ.get("WANDB_SWEEP_ID"):
        return None
    return re.sub(r"[^\w-]", "-", trial)


class RunDir:
    """The files of one run.

    Args:
        path: The directory. By default it is ``runs/<name>-<time>-<four hex digits>``.
        name: What the run is of, such as its recipe.
        settings: If the run can be resumed, what it was asked to do. A SLURM job that is requeued then gets the same
            default path again, as do all of its tasks.
        flag: The flag that gives the path, for messages.
    """

    def __init__(self, path: str | None, name: str, settings: object = None, flag: str = "--run_dir") -> None:
        if path is None and not is_main_process():
            path = os.environ.get(_HANDED_DOWN)
        self.path = Path(path or f"runs/{name}-{_tag_for(settings)}").expanduser().absolute()
        self._flag = flag
        self.config = self.path / "config.yaml"
        self.checkpoints = self.path / "checkpoints"
        self.last = self.checkpoints / "last.ckpt"

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Create the directory and keep other runs out of it."""
        if not is_main_process():
            yield
            return
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            Ledger(self.path).begin(incomplete=self._has_results())
            mark_own(self.path)
        except filelock.Timeout:
            raise UserError(f"Another run is using {self.path}. Wait for it, or give another {self._flag}.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Give another {self._flag}.") from error
        os.environ[_HANDED_DOWN] = str(self.path)  # the other ranks run the same command line later
        try:
            yield
        finally:
            os.environ.pop(_HANDED_DOWN, None)
            lock.release()

    def save_config(self, settings: Config) -> None:
        """Write ``config.yaml``. Refuse a directory in which the user's files have the names of a run's."""
        if not is_main_process():
            return
        history = self.path / HISTORY
        if not self.config.is_file():
            refuse_users_files([history, self.path / "metrics.csv"], self._flag)
        elif "format" not in read_config(self.config):
            raise UserError(f"{self.config} is not a run's config and would be overwritten. Give another --run_dir.")
        for path in (history, *(self.checkpoints / name for name in _CHECKPOINTS)):
            adopt(path)
        # A config that the user has edited and given as --config keeps its comments.
        if not self._has_config(settings):
            write_text(self.config, dump(settings))

    def wandb_id(self, settings: Config, resume: bool) -> str:
        """Return the W&B run's id. A directory keeps its own while it holds the same experiment.

        A copy of a directory gets a new one, with the history so far. A new experiment takes WANDB_RUN_ID if it is set.
        """
        folder = self.path / "wandb"
        id_file = folder / "run_id"
        old_id = None
        if id_file.is_file() and (resume or self._has_config(settings)):
            old_id = read_text(id_file).strip()
        if not old_id:
            run_id = os.environ.get("WANDB_RUN_ID") or _new_wandb_id()
        elif _is_copy(folder, old_id):
            run_id = _new_wandb_id()
        else:
            run_id = old_id
        if is_main_process():
            if run_id != old_id:
                start_journal(folder, run_id, old_id)
            write_text(id_file, run_id, private=True)
            write_text(folder / "run_dir", str(self.path), private=True)
        return run_id

    def _has_config(self, settings: Config) -> bool:
        return self.config.is_file() and read_config(self.config) == parse_yaml(dump(settings), "the settings")

    def _has_results(self) -> bool:
        """Tell whether dclfw seems to have written into the directory."""
        return any(any(self.path.glob(pattern)) for pattern in _TRACES)


def _tag_for(settings: object) -> str:
    """Return the end of a default directory's name. It is new each time, unless the run must be found again."""
    if settings is not None:
        if trial := sweep_trial():
            return trial
        if SLURMEnvironment.job_id() is not None:
            digest = hashlib.sha256(repr(settings).encode()).hexdigest()[:6]
            return f"job{slurm.job_id()}-{digest}"
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _new_wandb_id() -> str:
    return secrets.token_hex(6)


def _is_copy(wandb_folder: Path, run_id: str) -> bool:
    """Tell whether the directory that last logged to ``run_id`` is another one, and still has that id."""
    last_place = wandb_folder / "run_dir"
    if not last_place.is_file():
        return False
    original = Path(read_text(last_place), "wandb", "run_id")
    if not original.is_file() or original.samefile(wandb_folder / "run_id"):
        return False
    return read_text(original).strip() == run_id
