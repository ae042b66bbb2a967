"""Scoring every run of a comparison, and keeping those scores for its tables."""

import itertools
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.files import read_text, write_text
from dclfw.base.ledger import digest_of
from dclfw.engine.results import Evaluation
from dclfw.reports.comparison import EVALUATED, Outcome
from dclfw.reports.leads import ByImage
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT
from dclfw.storage.history import HISTORY
from dclfw.studies.candidates import slug
from dclfw.studies.jobs import Job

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
        starts = dict.fromkeys(run.start for run in finished if run.start)
        return [self._start_job(start, of_start) for start in starts] + [self._run_job(run, of_run) for run in finished]

    def added_to(self, run: Outcome) -> Outcome:
        """Return a run with its score and its start's, as far as they were taken of the run as it is now."""
        own = self._run_job(run).kept().get("result") if run.error is None else None
        if own is None:
            return run
        start = self._start_job(run.start).kept().get("result") if run.start else None
        by_image = ByImage(own["counts"], start and start["counts"], own["groups"])
        return run._replace(
            values={**run.values, self.key: own["score"]},
            untrained={**run.untrained, self.key: start["score"]} if start else run.untrained,
            by_image={**run.by_image, self.key: by_image},
        )

    def _run_job(self, run: Outcome, score: Scorer | None = None) -> Job:
        directory = self._directory / run.folder
        history = directory / HISTORY  # which no two trainings have alike
        trained = digest_of(history) if history.is_file() else None
        return self._job(f"{run.name}, seed {run.seed},", directory.name, trained, str(directory), score)

    def _start_job(self, start: str, score: Scorer | None = None) -> Job:
        return self._job(f"The start {start}", f"start-{slug(start)}", start, start, score)

    def _job(self, title: str, name: str, identity: str | None, model: str, score: Scorer | None) -> Job:
        folder = self.folder / name
        settings = [self.record["settings"], self.record["images"], identity]
        return Job(title, partial(_scored, score, model, folder), settings, folder / "score.json", folder / "log.txt")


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
