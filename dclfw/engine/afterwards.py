"""What goes to W&B when the training is over: a run's later scores, and the summary of a comparison."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb

from dclfw.base.errors import UserError, log
from dclfw.base.files import read_text
from dclfw.config.merge import Config, flat
from dclfw.config.recipes import read_config
from dclfw.engine.run_dir import RunDir
from dclfw.loggers.wandb_journal import Journal
from dclfw.loggers.wandb_logger import SafeWandbLogger, WandbOptions


def setting_of(run: Path, key: str) -> Any:
    """Return one setting of the run in a directory, or None if that is no run's or the run has no such key."""
    directory = RunDir(str(run), "")
    return (
        flat(read_config(directory.config)).get(key)
        if directory.last.is_file() and directory.config.is_file()
        else None
    )


def add_scores(run: Path, scores: Mapping[str, float]) -> None:
    """Log scores to the W&B run of a directory, if it has one and is neither in use nor read-only."""
    directory = RunDir(str(run), "")
    if not directory.config.is_file() or _last_mode(run) == "disabled":
        return
    try:
        with directory.owned():
            settings = read_config(directory.config)
            _log(directory, {**(settings.get("wandb") or {}), **as_before(run)}, settings, scores)
    except UserError as error:
        log.warning("The scores are not added to the run in W&B. %s.", str(error).partition(". ")[0])


def as_before(directory: Path) -> dict[str, str]:
    """Return the ``wandb`` settings that keep a directory's run off the server, unless it was last logged there."""
    mode = _last_mode(directory)
    return {} if mode == "online" else {"mode": mode}


def _last_mode(directory: Path) -> str:
    id_file = directory / "wandb" / "run_id"
    state = Journal(id_file.parent, read_text(id_file).strip()).state if id_file.is_file() else {}
    if "offline" not in state:
        return "disabled"
    return "offline" if state["offline"] else "online"


def log_summary(
    comparison: Path, options: Mapping[str, Any], table: Sequence[Sequence[object]], plots: Sequence[Path]
) -> None:
    """Log a comparison's table and plots to its summary run. The caller owns the directory."""
    header, *rows = table
    cells = [[None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row] for row in rows]
    row: dict[str, Any] = {"summary/table": wandb.Table(list(map(str, header)), cells)}
    row |= {f"summary/{path.stem}": [wandb.Image(path)] for path in plots}
    _log(RunDir(str(comparison), ""), options, {}, row)


def _log(directory: RunDir, given: Mapping[str, Any], settings: Config, row: Mapping[str, Any]) -> None:
    names = {field.name for field in dataclasses.fields(WandbOptions)}
    options = WandbOptions(**{name: given[name] for name in names & given.keys()})
    if options.mode == "disabled" or wandb.run is not None:  # a run that the program has opened is another one
        return
    logger = SafeWandbLogger(directory.path, options, settings, directory.wandb_id(settings, resume=True))
    logger.log_metrics(row)
    logger.finalize("success")
