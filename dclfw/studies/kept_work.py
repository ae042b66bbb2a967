"""Making sure that all the work in a study's results was done on the same inputs, and scored alike."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dclfw.base.errors import UserError, log
from dclfw.base.files import replacing
from dclfw.config.experiment import Experiment
from dclfw.config.loading import leaves_hold_out_open
from dclfw.config.request import Request
from dclfw.engine import inputs, resuming
from dclfw.engine.run_dir import RunDir
from dclfw.metrics.health import MIOU
from dclfw.storage import migrate
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.storage.format import FORMAT
from dclfw.storage.history import read_history
from dclfw.studies.basis import Basis
from dclfw.studies.jobs import Job

_RECORD = ".dclfw-inputs"
_OUTDATED = "outdated"


class Work(NamedTuple):
    """A folder in which a study keeps a run, or the results of other jobs."""

    folder: Path
    basis: Basis
    run: Request | None = None
    """The run's own request, if the folder is a run's."""
    has_settings: bool = False
    """Whether the basis's settings count as inputs, because nothing else in the folder records them."""


@contextmanager
def on_the_same_inputs(works: Sequence[Work], directory: Path) -> Iterator[None]:
    """Refuse a study whose inputs have changed since any of its kept work was done, or change within the block.

    With ``accept_changes``, the outdated work is moved out of the way, so that it is done again. So are runs
    with an earlier release's mIoU.
    """
    outdated = {work.folder: changes for work in works if _holds_results(work.folder) and (changes := _changes(work))}
    if outdated and not all(work.basis.accepts_changes for work in works):
        changes = list(dict.fromkeys(line for lines in outdated.values() for line in lines))
        first, *others = outdated
        made = f"{first} and {len(others)} more were made" if others else f"{first} was made"
        raise UserError(
            f"These have changed since {made}:{resuming.listed(changes)}\nGoing on would mix two experiments. Undo "
            "the change, start anew in another --run_dir, or add --accept_changes, which moves that work to "
            f"{directory / _OUTDATED} and does it again."
        )
    set_aside(list(outdated), directory, "their inputs have changed")
    earlier = [work.folder for work in works if work.basis.accepts_changes and any(_earlier_mious(work.folder))]
    set_aside(earlier, directory, "an earlier release has scored it")
    for work in works:
        if not (_holds_results(work.folder) and (work.folder / _RECORD).is_file()):
            _write_record(work)
    yield
    for before in dict.fromkeys(work.basis for work in works):
        now = Basis(before.request)
        changes = now.inputs.changes_since({inputs.KEY: before.inputs.record}) + _other_settings(before.settings, now)
        if changes:
            raise UserError(
                f"These have changed while the runs in {directory} were made:{resuming.listed(changes)}\nThe results "
                "would mix two experiments, so none are written. Run the same command with --accept_changes, or "
                "start anew in another --run_dir."
            )


def refuse_mixed_scores(jobs: Sequence[Job]) -> None:
    """Refuse some runs' jobs if an earlier release's mIoU stands beside today's, or would once they are done."""
    by_run = {job.result_path.parent: _earlier_mious(job.result_path.parent) for job in jobs}
    earlier = [folder for folder, epochs in by_run.items() if any(epochs)]
    if not earlier or (all(map(all, by_run.values())) and all(job.kept() for job in jobs)):
        return
    raise UserError(
        f"An earlier release has scored {len(earlier)} of these runs, such as {earlier[0]}. Its mIoU has another "
        "definition than today's, so they cannot be compared with runs that are trained now. Start anew in another "
        f"--run_dir, or add --accept_changes, which moves them to {_OUTDATED}/ and trains them again."
    )


def _earlier_mious(folder: Path) -> list[bool]:
    """Tell for each epoch of a run that has an mIoU whether that is an earlier release's."""
    return [migrate.has_earlier_miou(row) for row in read_history(folder).values() if MIOU in row]


def set_aside(folders: Sequence[Path], directory: Path, reason: str) -> None:
    """Move some folders of a study's directory into a new folder there, and say why."""
    if not folders:
        return
    places = (directory / _OUTDATED / str(number) for number in count(1))
    place = next(place for place in places if not os.path.lexists(place))
    for folder in folders:
        moved = place / folder.relative_to(directory)
        moved.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(moved)
    log.info("The work in %d folder(s) is done again, because %s. It is kept in %s.", len(folders), reason, place)


def last_checkpoint(folder: Path) -> dict[str, Any] | None:
    """Return a run's last checkpoint, or None if it has none that can be read."""
    try:
        return read_checkpoint(RunDir(str(folder), "").last)
    except UserError:
        return None


def _holds_results(folder: Path) -> bool:
    """Tell whether there is a job's result, or a checkpoint to go on from. A run that failed at once has neither."""
    has_result = any(path.name != "history.json" for path in folder.glob("*.json"))
    return has_result or RunDir(str(folder), "").last.is_file()


def _changes(work: Work) -> list[str]:
    """Return a line for each input that has changed since the work was done. Refuse a run with other settings."""
    now = work.basis.inputs
    record = _read_record(work.folder)
    changes = now.changes_since(record)
    if work.has_settings:
        changes += _other_settings(record.get("settings", {}), work.basis)
    if work.run is None:
        return changes
    moves = _moves(work.folder, work.run)
    checkpoint = last_checkpoint(work.folder)
    if checkpoint is None:
        return changes + resuming.changed_inputs(record, now, moves)
    if resuming.changed_inputs(checkpoint, now, moves):  # unless the inputs only depend on the run's own seed
        changes += resuming.changed_inputs(checkpoint, Basis(work.run).inputs, moves)
    return changes


def _moves(folder: Path, request: Request) -> resuming.Changes:
    """Return the paths among a run's settings that have changed, and refuse any other changed setting."""
    directory = RunDir(str(folder), "")
    if not directory.config.is_file():
        return {}
    experiment = Experiment(request)
    changes = resuming.changed_settings(directory, experiment.resolved())
    if leaves_hold_out_open(experiment.checked):
        changes.pop("data.hold_out", None)
    moves = resuming.may_be_moves(changes)
    others = {key: change for key, change in changes.items() if key not in moves}
    if others:
        raise UserError(
            f"{folder} holds a run with other settings:{resuming.listed(resuming.lines_of(others))}\nGive the earlier "
            "values as flags to go on with this comparison, or give another --run_dir."
        )
    return moves


def _other_settings(old: dict[str, str], basis: Basis) -> list[str]:
    new = basis.settings
    return resuming.lines_of({key: (old[key], new[key]) for key in old if new.get(key, old[key]) != old[key]})


def _write_record(work: Work) -> None:
    """Record the inputs beside the work. Not every job has a checkpoint, and a user may delete a finished run's."""
    record = {"format": FORMAT, inputs.KEY: work.basis.inputs.record, "settings": work.basis.settings}
    with replacing(work.folder / _RECORD, private=True) as file:
        torch.save(record, file)


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder / _RECORD
    if not path.is_file():
        return {}
    try:
        return torch.load(path, weights_only=True)
    except Exception as error:  # damage comes out as many kinds of error
        raise UserError(f"Cannot read {path}: it is damaged. Delete it, or give another --run_dir.") from error
