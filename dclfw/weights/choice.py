"""The one rule for which weights a run directory stands for."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.metrics import health
from dclfw.metrics.scores.intervals import Interval
from dclfw.metrics.standing import UNKNOWN, Standing
from dclfw.storage import migrate
from dclfw.storage.checkpoint import DamagedCheckpointError, check_whole
from dclfw.storage.history import History, read_history
from dclfw.weights.torch_file import read_torch_file

Checkpoint = Literal["auto", "last", "best"]

_START_EPOCH = -1


class Choice(NamedTuple):
    """The checkpoint that was taken of a run."""

    path: Path
    content: dict[str, Any]
    reason: str
    """Why it was taken, as a phrase for the user."""


class _Saved(NamedTuple):
    """A checkpoint that is whole, and what its run had measured when it was saved."""

    path: Path
    content: dict[str, Any]
    standing: Standing
    is_measured: bool
    """Whether the standing's score is of these very weights, as far as is known."""
    has_collapsed: bool

    @property
    def step(self) -> int:
        return self.content.get("global_step", 0)

    @property
    def is_unfit(self) -> bool:
        return self.has_collapsed or self.standing.is_worse_than_start

    def because(self, reason: str) -> Choice:
        return Choice(self.path, self.content, reason)


def choose(run_dir: Path, which: Checkpoint = "auto") -> Choice:
    """Return the checkpoint that a run stands for, or the "last" or "best" one if that is asked for.

    It is the newest one, unless the run has measured that as worse than its start or clearly worse than its best. Then
    it is ``best.ckpt``. If that will not do either, the run is refused.
    """
    if which != "auto":
        return _as_asked(run_dir, which)
    history = _history_of(run_dir)
    last = _read(run_dir, "last", history)
    best = _read(run_dir, "best", history)
    whole = [saved for saved in (last or _read(run_dir, "previous", history), best) if saved is not None]
    if not whole:
        raise _none_is_whole(run_dir)
    newest = max(whole, key=lambda saved: saved.step)

    standing = newest.standing
    if not (newest.has_collapsed or standing.is_below_start or standing.is_clearly_below_best):
        return newest.because(_why_newest(newest, last))
    fault = "its features have collapsed" if newest.has_collapsed else standing.describe_loss()
    if best is not None and not best.is_unfit and (newest.is_unfit or best.standing.score > standing.score):
        name = "the weights that the run began with" if best.step == 0 else "the run's best weights"
        return best.because(f"{name}, because at its end {fault}")
    if newest.is_unfit or (standing.is_clearly_below_best and best is None):
        raise _refusal(newest, fault)
    return newest.because(_why_newest(newest, last))


def _as_asked(run_dir: Path, which: str) -> Choice:
    path = _path_of(run_dir, which)
    if path.is_file():
        check_whole(path)
        return Choice(path, read_torch_file(path), f"the {which} checkpoint, as asked")
    if which == "best" and _path_of(run_dir, "last").is_file():
        raise UserError(
            f"{run_dir} has no best checkpoint: that takes masks or, from scratch, --pairs.reference. Leave out "
            "--checkpoint."
        )
    raise UserError(f"{run_dir} is neither a run with checkpoints/{which}.ckpt nor an export. Give one of those.")


def _why_newest(newest: _Saved, last: _Saved | None) -> str:
    if last is None:
        return "the run's newest weights that can be read, as last.ckpt is missing or damaged"
    if math.isnan(newest.standing.score):
        return "the run's last weights, as it has no measure that could choose others"
    if not newest.is_measured:
        return "the run's last weights, which were not measured; its latest measure does not speak against them"
    if newest.standing.is_below_start:
        return f"the run's last weights; {newest.standing.describe_loss()}, which may be noise"
    return "the run's last weights, as it has measured none as clearly better"


def _refusal(saved: _Saved, fault: str) -> UserError:
    return UserError(
        f"The run in {saved.path.parents[1]} has no weights to stand for: at its end {fault}, and it has no "
        "checkpoint that will do. Train it for longer, or at a lower learning rate. "
        f"To use its last weights all the same, give --checkpoint last, or {saved.path} as the model."
    )


def _none_is_whole(run_dir: Path) -> UserError:
    if any(_path_of(run_dir, name).is_file() for name in ("last", "previous", "best")):
        return UserError(f"Cannot read the checkpoints of {run_dir}: all are damaged. Restore one from a backup.")
    return UserError(f"{run_dir} is neither a run with checkpoints/last.ckpt nor an export. Give one of those.")


def _path_of(run_dir: Path, name: str) -> Path:
    return run_dir / "checkpoints" / f"{name}.ckpt"


def _history_of(run_dir: Path) -> History:
    with suppress(UserError):  # a checkpoint's own record is nearly always enough
        return read_history(run_dir)
    return {}


def _read(run_dir: Path, name: str, history: History) -> _Saved | None:
    """Return one of a run's checkpoints, or None if it is missing or damaged."""
    path = _path_of(run_dir, name)
    try:
        check_whole(path)
    except (FileNotFoundError, NotADirectoryError, DamagedCheckpointError):
        return None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    content = read_torch_file(path)
    if not isinstance(content.get("dclfw"), dict):
        return _Saved(path, content, Standing(), is_measured=False, has_collapsed=False)
    content = migrate.checkpoint(content, path)
    record = content.get("callbacks", {}).get("HealthMonitor", {})  # a Trainer of the user's own may have had none
    standing = _standing_of(content, record, history)
    is_measured = record.get("step") in (None, content.get("global_step"))
    return _Saved(path, content, standing, is_measured, _has_collapsed(content, standing, history))


def _has_collapsed(checkpoint: dict[str, Any], standing: Standing, history: History) -> bool:
    """Tell whether the features have collapsed since the start, and no score shows them to be useful all the same."""
    rows = [row for epoch, row in sorted(history.items()) if epoch <= checkpoint.get("epoch", 0)]
    measured = [row for row in rows if "features/effective_rank" in row or "health/projection_spread" in row]
    if _START_EPOCH not in history or not measured or checkpoint.get("global_step") == 0:
        return False
    if standing.score >= standing.start + (0 if standing.pretrained else health.CLEAR_FALL):
        return False
    has_no_score = math.isnan(standing.score)  # a score says more of the backbone than its projections do
    was_collapsed = health.is_collapsed(history[_START_EPOCH], in_projections_too=has_no_score)
    return health.is_collapsed(measured[-1], in_projections_too=has_no_score) and not was_collapsed


def _standing_of(checkpoint: dict[str, Any], record: dict[str, Any], history: History) -> Standing:
    """Return the standing in the ``record`` of a checkpoint's monitor. The history gives the scores that it lacks."""
    measure = record.get("measure", health.MIOU)
    pretrained = bool(checkpoint["dclfw"].get("pretrained"))
    if not health.can_judge(measure, pretrained):
        return Standing()
    logged = {epoch: row[measure] for epoch, row in sorted(history.items()) if measure in row}
    start = _known(record.get("start_probe"), logged.pop(_START_EPOCH, math.nan))
    if checkpoint.get("global_step") == 0:
        return Standing(measure, pretrained, start, score=start)
    so_far = [score for epoch, score in logged.items() if epoch <= checkpoint.get("epoch", 0)] or [math.nan]
    return Standing(
        measure,
        pretrained,
        start,
        score=_known(record.get("probe"), so_far[-1]),
        best=float(np.fmax(record.get("best_probe", math.nan), max(so_far))),
        gain=Interval(*record.get("gain", UNKNOWN)),
        since_best=Interval(*record.get("since_best", UNKNOWN)),
    )


def _known(score: float | None, otherwise: float) -> float:
    return otherwise if score is None or math.isnan(score) else score
