"""Scoring every run of a comparison, and keeping those scores for its tables."""

import itertools
import json
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.files import read_text, remove_own, write_text
from dclfw.base.ledger import digest_of
from dclfw.engine.afterwards import add_scores
from dclfw.engine.results import Evaluation
from dclfw.reports.comparison import EVALUATED, Outcome
from dclfw.reports.leads import ByImage
from dclfw.storage import migrate
from dclfw.storage.cache import digest
from dclfw.storage.format import FORMAT
from dclfw.storage.history import HISTORY
from dclfw.studies.candidates import slug
from dclfw.studies.jobs import Job
from dclfw.studies.kept_work import last_checkpoint
from dclfw.weights.load import fingerprint_of, load_encoder

_FOLDER = "evaluations"
_RECORD = "evaluation.json"

Scorer = Callable[[str, Path], Evaluation]
"""Evaluates a MODEL, and writes the results into a folder."""


class Column:
    """One evaluation of all runs of a comparison. Its folder holds a folder for each run and each start.

    Args:
        folder: Where it is, which also gives it its key.
        record: The ``settings`` that tell it from other columns, those as the user's ``flags``, and a digest of the
            ``images``.
    """

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder = folder
        self.record = record
        self.key = EVALUATED + folder.name
        self._directory = folder.parents[1]

    @classmethod
    def begin(cls, directory: Path, key: str, record: dict[str, Any]) -> "Column":
        """Return the column that has these settings, or else a new one. Its key is numbered if another has ``key``."""
        record = json.loads(json.dumps(record))
        folders = {column.folder: column.record["settings"] for column in columns_of(directory)}
        name = key.removeprefix(EVALUATED)
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        places = (directory / _FOLDER / name for name in names)
        folder = next(place for place in places if folders.get(place, record["settings"]) == record["settings"])
        write_text(folder / _RECORD, json.dumps({"format": FORMAT, **record}))
        return cls(folder, record)

    def jobs(self, outcomes: Sequence[Outcome], of_run: Scorer, of_start: Scorer) -> list[Job]:
        """Return a job for each finished run, after one for each start that they have."""
        finished = [run for run in outcomes if run.error is None]
        starts = {run.start: self._start_job(run, of_start) for run in finished if run.start}
        return [*starts.values(), *(self._run_job(run, of_run) for run in finished)]

    def give_up(self) -> None:
        """Leave the column out of all tables, and free its key."""
        remove_own(self.folder / _RECORD)

    def tell_wandb(self, outcomes: Sequence[Outcome], titles: Collection[str]) -> None:
        """Add its score to each run in W&B, if that run's job has one of the ``titles``."""
        for run in outcomes:
            scores = self.added_to(run).values
            if self.key in scores and self._run_job(run).name in titles:
                add_scores(self._directory / run.folder, {self.key: scores[self.key]})

    def added_to(self, run: Outcome) -> Outcome:
        """Return a run with its score and its start's, as far as they were taken of the run as it is now."""
        own = self._run_job(run).kept().get("result") if run.error is None else None
        if own is None:
            return run
        start = self._start_job(run).kept().get("result") if run.start else None
        by_image = ByImage(own["counts"], start and start["counts"], own["groups"])
        return run._replace(
            values={**run.values, self.key: own["score"]},
            untrained={**run.untrained, self.key: start["score"]} if start else run.untrained,
            by_image={**run.by_image, self.key: by_image},
        )

    def _run_job(self, run: Outcome, score: Scorer | None = None) -> Job:
        directory = self._directory / run.folder
        return self._job(f"{run.name}, seed {run.seed},", directory.name, run.trained["history"], str(directory), score)

    def _start_job(self, run: Outcome, score: Scorer | None = None) -> Job:
        start = str(run.start)
        return self._job(
            f"The start {start}", f"start-{slug(Path(start).name)}", [start, run.trained["start"]], start, score
        )

    def _job(self, title: str, name: str, identity: object, model: str, score: Scorer | None) -> Job:
        settings = [self.record["settings"], self.record["images"], identity]
        folder = (
            self.folder / f"{name}-{digest([json.dumps(settings)])[:6]}"
        )  # so that no detector of other weights is there
        return Job(title, partial(_scored, score, model, folder), settings, folder / "score.json", folder / "log.txt")


def as_trained(directory: Path, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Return the runs with a record of their directories and their starts as they are now."""
    starts = {start: _fingerprint_of(start) for start in {run.start for run in outcomes}}
    found = []
    for run in outcomes:
        history = directory / run.folder / HISTORY  # which no two trainings have alike
        checkpoint = last_checkpoint(history.parent)
        trained = {
            "history": digest_of(history) if history.is_file() else None,
            "step": checkpoint and checkpoint["global_step"],
            "start": starts[run.start],
        }
        found.append(run._replace(trained=trained))
    return found


def refuse_changed_runs(directory: Path, outcomes: Sequence[Outcome]) -> None:
    """Refuse to score runs, or starts, that are not those of the comparison's tables. Lost ones fail by themselves."""
    for before, now in zip(outcomes, as_trained(directory, outcomes), strict=True):
        changed = [key for key, value in now.trained.items() if value is not None and value != before.trained[key]]
        if changed and before.error is None:
            what = f"Its start {before.start}" if changed == ["start"] else str(directory / before.folder)
            raise UserError(f"{what} has changed since the comparison ended. Run its `dclfw compare` command again.")


def _fingerprint_of(start: str | None) -> str | None:
    """Return a digest of a start's weights, if it is a file or a folder, which a user may replace."""
    if start is None or not Path(start).expanduser().exists():
        return None
    return fingerprint_of(load_encoder(start, quiet=True).encoder)


def columns_of(directory: Path) -> list[Column]:
    """Return the evaluations that a comparison has."""
    columns = []
    for path in sorted(directory.glob(f"{_FOLDER}/*/{_RECORD}")):
        try:
            record = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise UserError(f"{path} is damaged. Delete it, and evaluate the comparison again.") from error
        columns.append(Column(path.parent, migrate.unchanged(record, path)))
    return columns


def with_scores(directory: Path, outcomes: Sequence[Outcome]) -> tuple[Sequence[Outcome], list[str]]:
    """Return the runs with the scores of all evaluations, and a note on each evaluation."""
    notes = []
    for column in columns_of(directory):
        outcomes = [column.added_to(run) for run in outcomes]
        note = f"{column.folder.name} is from `dclfw evaluate` with {column.record['flags']}."
        if lacking := sum(run.error is None and column.key not in run.values for run in outcomes):
            note += f" {lacking} run(s) have no such score yet, and that command gives them one."
        notes.append(note)
    return outcomes, notes


def _scored(score: Scorer | None, model: str, folder: Path) -> dict[str, Any]:
    assert score is not None  # a job without one is only asked for its kept result
    found = score(model, folder)
    return {"score": found.score, "counts": found.counts, "groups": found.groups}
