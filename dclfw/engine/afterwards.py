"""What goes to W&B when the training is over: a run's later scores, and the summary of a comparison."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb

from dclfw.base.errors import UserError, log
from dclfw.config.merge import Config, flat
from dclfw.config.recipes import read_config
from dclfw.engine.run_dir import RunDir
from dclfw.loggers.wandb_logger import SafeWandbLogger, WandbOptions


def has_wandb_run(run: Path) -> bool:
    """Tell whether a directory is that of a run which has logged to W&B."""
    return (run / "config.yaml").is_file() and (run / "wandb" / "run_id").is_file()


def root_of(run: Path) -> str | None:
    """Return the folder of images that a run was trained on, as far as its directory tells."""
    config = run / "config.yaml"
    return flat(read_config(config)).get("data.root") if config.is_file() else None


def add_scores(run: Path, scores: Mapping[str, float]) -> None:
    """Log scores to the W&B run of a run's directory, unless that is in use or cannot be written."""
    directory = RunDir(str(run), "")
    try:
        with directory.owned():
            settings = read_config(directory.config)
            _log(directory, settings.get("wandb") or {}, settings, scores)
    except UserError as error:
        log.warning("The scores are not added to the run in W&B. %s", str(error).partition(". ")[0] + ".")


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
