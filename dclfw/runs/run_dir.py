"""A run's directory: who owns it, and whether a command may resume it."""

import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import filelock
from lightning.pytorch.utilities import rank_zero_only

from dclfw.checkpoint import check_format
from dclfw.config.experiment import dump
from dclfw.config.merge import Config
from dclfw.config.recipes import read_config
from dclfw.errors import UserError
from dclfw.files import read_text, write_text

_HANDED_DOWN = "DCLFW_RUN_DIR"
_CHOSEN = re.compile(r"\.class_path$|\.(options|dict_kwargs)\.")  # keys that exist only if the user gave them

# What may differ between a run and the command that resumes it.
_HARMLESS = (
    *("format", "plugins", "wandb", "probe.every_n_epochs", "checkpoint_minutes", "compile", "pictures"),
    *("data.max_unreadable", "data.num_workers", "model.teacher.cache_gb"),
    *("trainer.max_epochs", "trainer.max_steps", "trainer.max_time", "trainer.min_epochs", "trainer.min_steps"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy", "trainer.benchmark"),
    "trainer.precision",  # which `auto` changes with the hardware
    *("trainer.logger", "trainer.log_every_n_steps", "trainer.callbacks", "trainer.profiler"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.detect_anomaly"),
)


def is_main_process() -> bool:
    """Tell whether this is rank 0. Unlike ``trainer.is_global_zero``, it is right before the processes have met."""
    return not rank_zero_only.rank  # type: ignore[attr-defined]


class RunDir:
    """The files of one run. Without a path it is ``runs/<name>-<time>``."""

    def __init__(self, path: str | None, name: str) -> None:
        if path is None and not is_main_process():
            path = os.environ.get(_HANDED_DOWN)
        stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"  # a program may start several runs in one second
        unused = (new for number in count(1) if not Path(new := stem + f"-{number}" * (number > 1)).exists())
        self.path = Path(path or next(unused)).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.checkpoints = self.path / "checkpoints"
        self.last = self.checkpoints / "last.ckpt"

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Create the directory and keep other runs out of it."""
        if not is_main_process():
            yield
            return
        os.environ[_HANDED_DOWN] = str(self.path)  # the other ranks run the same command line later
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another run is using {self.path}. Wait for it, or give another --run_dir.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Give another --run_dir.") from error
        try:
            yield
        finally:
            lock.release()

    def check_resumable(self, settings: Config) -> None:
        """Refuse to continue this directory's run under settings that would make it another experiment."""
        if not self.config.is_file():
            raise UserError(f"{self.path} has a checkpoint but no config.yaml. Give another --run_dir.")
        saved = read_config(self.config)
        check_format(saved.get("format"), self.config)
        old, new = _flat(saved), _flat(settings)
        # A key that only one side has is a later release's new setting, or belongs to a class that differs anyway.
        changed = [key for key in old if key in new and old[key] != new[key] and not _is_harmless(key)]
        changed += [key for key in old.keys() ^ new.keys() if _CHOSEN.search(key) and not _is_harmless(key)]
        if any(old.get(key) != new.get(key) for key in ("trainer.devices", "trainer.num_nodes")):
            changed = [key for key in changed if key != "data.batch_size"]  # so that the global batch can stay
        if changed:
            lines = "".join(f"\n  {key}: {old.get(key)} -> {new.get(key)}" for key in sorted(changed))
            raise UserError(
                f"{self.path} holds a run with other settings:{lines}\nGive another --run_dir, or undo these."
            )

    def save_config(self, settings: Config) -> None:
        if not is_main_process():
            return
        if self.config.is_file() and "format" not in read_config(self.config):
            raise UserError(f"{self.config} is not a run's config and would be overwritten. Give another --run_dir.")
        write_text(self.config, dump(settings))

    def wandb_id(self, resume: bool) -> str:
        """Return the W&B run's id, which a resumed run keeps."""
        path = self.path / "wandb" / "run_id"
        if resume and path.is_file():
            return read_text(path).strip()
        run_id = secrets.token_hex(6)
        if is_main_process():
            write_text(path, run_id)
        return run_id


def _flat(node: Any, key: str = "") -> dict[str, Any]:
    if not isinstance(node, dict):
        plain = node.replace(r"\${", "${") if isinstance(node, str) else node
        return {key.removeprefix(".").replace(".init_args", ""): plain}
    return {path: value for name, child in node.items() for path, value in _flat(child, f"{key}.{name}").items()}


def _is_harmless(key: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in _HARMLESS)
