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
from dclfw.base.files import read_text, write_text
from dclfw.config.experiment import dump
from dclfw.config.merge import Config
from dclfw.config.recipes import read_config
from dclfw.data.files.listing import mark_own
from dclfw.engine.processes import slurm
from dclfw.loggers.wandb_journal import start_journal

_HANDED_DOWN = "DCLFW_RUN_DIR"


def is_main_process() -> bool:
    """Tell whether this is rank 0. Unlike ``trainer.is_global_zero``, it is right before the processes have met."""
    return not rank_zero_only.rank  # type: ignore[attr-defined]


def sweep_trial() -> str | None:
    """Return a file name for the trial that a W&B agent has started this process for, if it has."""
    trial = os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None
    return re.sub(r"[^\w-]", "-", trial) if trial else None


class RunDir:
    """The files of one run.

    Args:
        path: Where they are. By default it is ``runs/<name>-<time>-<four hex digits>``.
        name: What the run is of.
        settings: If the run can be resumed, what it was asked to do. A SLURM job that is requeued then gets the same
            default path again, as do all of its tasks.
        flag: The one that gives the path, for messages.
    """

    def __init__(self, path: str | None, name: str, settings: object = None, flag: str = "--run_dir") -> None:
        if path is None and not is_main_process():
            path = os.environ.get(_HANDED_DOWN)
        tag = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        if trial := sweep_trial():
            tag = trial if settings is not None else tag
        elif settings is not None and SLURMEnvironment.job_id() is not None:
            tag = f"job{slurm.job_id()}-{hashlib.sha256(repr(settings).encode()).hexdigest()[:6]}"
        self.path = Path(path or f"runs/{name}-{tag}").expanduser().absolute()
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
        if not is_main_process():
            return
        if self.config.is_file() and "format" not in read_config(self.config):
            raise UserError(f"{self.config} is not a run's config and would be overwritten. Give another --run_dir.")
        write_text(self.config, dump(settings))

    def wandb_id(self, settings: Config, resume: bool) -> str:
        """Return the W&B run's id. A directory keeps its own while it holds the same experiment.

        A copy of a directory gets a new one, with the history so far. A new experiment takes WANDB_RUN_ID if it is set.
        """
        folder = self.path / "wandb"
        path, home = folder / "run_id", folder / "run_dir"
        is_same = resume or (self.config.is_file() and read_text(self.config) == dump(settings))
        old = read_text(path).strip() if is_same and path.is_file() else None
        twin = Path(read_text(home) if home.is_file() else self.path, "wandb", "run_id")
        is_copy = old and twin.is_file() and not twin.samefile(path) and read_text(twin).strip() == old
        run_id = secrets.token_hex(6) if is_copy else old or os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)
        if is_main_process():
            if run_id != old:
                start_journal(folder, run_id, old)
            write_text(path, run_id)
            write_text(home, str(self.path))
        return run_id
