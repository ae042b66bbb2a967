"""A W&B logger that never prompts, never hangs and never stops training."""

import netrc
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlparse

import wandb
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from dclfw.errors import log

Mode = Literal["auto", "online", "offline", "disabled"]

_CONNECT_SECONDS = 30


@dataclass
class WandbOptions:
    """Where a run goes in W&B.

    Args:
        mode: "auto" is online if you are logged in and WANDB_MODE does not say otherwise, and else offline.
        project: The project.
        entity: The user or team.
        name: The run's name. By default, that of its directory.
        group: The group that it is shown in.
    """

    mode: Mode = "auto"
    project: str = "dclfw"
    entity: str | None = None
    name: str | None = None
    group: str | None = None


def is_logged_in() -> bool:
    """Whether W&B would find credentials. It looks at the environment and at ``.netrc``, not at the network."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False


def choose_mode(wanted: Mode) -> Mode:
    """Online only with credentials. In "auto", the variable WANDB_MODE is obeyed."""
    mode = os.environ.get("WANDB_MODE", "auto").lower() if wanted == "auto" else wanted
    if mode == "disabled":
        return "disabled"
    return "online" if mode not in ("offline", "dryrun") and is_logged_in() else "offline"


class SafeWandbLogger(WandbLogger):
    """Logs to W&B. If the server cannot be reached it goes offline, and after any other error it falls silent."""

    def __init__(self, run_dir: Path, options: WandbOptions, config: Mapping[str, Any], run_id: str) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        name = options.name or run_dir.name
        super().__init__(name, run_dir, id=run_id, project=options.project, entity=options.entity, group=options.group)
        self.mode, self._config = choose_mode(options.mode), dict(config)
        self._started = self._failed = False
        self._defined = {"epoch"}

    @rank_zero_only
    def start(self) -> None:
        """Open the run, and say where it is."""
        if self._started:
            return
        self._started = True
        with self._tolerant():
            try:
                self._open()
            except Exception as error:
                if self.mode != "online":
                    raise
                log.warning("W&B could not go online (%s), so it logs offline.", error)
                wandb.teardown()
                self.mode = "offline"
                self._open()
            run = self.experiment
            run.define_metric("epoch")
            upload = shlex.join(["wandb", "sync", str(Path(run.dir).parent)])
            where = run.url if self.mode == "online" else f"offline. To upload: {upload}"
            log.info("W&B: %s", where)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.start()
        if not self._failed:
            with self._tolerant():
                # By exact name, because Lightning's pattern "*" would compete with any other.
                for key in metrics.keys() - self._defined if "epoch" in metrics else ():
                    self._defined.add(key)
                    if not key.startswith("step/"):
                        self.experiment.define_metric(key, step_metric="epoch")
                super().log_metrics(metrics, step)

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
        return None if self._failed else super().experiment

    @rank_zero_only
    def finalize(self, status: str) -> None:
        # Lightning leaves the run open, and the next logger in the process would write into it.
        if self._experiment is not None:
            with self._tolerant():
                self._experiment.finish(exit_code=0 if status == "success" else 1)
            self._experiment, self._failed = None, True

    def _open(self) -> None:
        settings = wandb.Settings(init_timeout=_CONNECT_SECONDS, silent=True, console="off")
        resume = "allow" if self.mode == "online" else None
        self._wandb_init.pop("anonymous", None)
        self._wandb_init.update(mode=self.mode, config=self._config, settings=settings, resume=resume)
        _ = super().experiment

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                log.warning(
                    "W&B failed (%s: %s). Training goes on, and so does metrics.csv.", type(error).__name__, error
                )
            self._failed = True
