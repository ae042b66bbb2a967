"""Training the candidates of a comparison, and writing its results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dclfw.base.errors import log
from dclfw.base.files import place_for, remove_own, write_text
from dclfw.config.experiment import Experiment, dump
from dclfw.config.loading import LEADERS_CONFIG
from dclfw.engine.afterwards import log_summary
from dclfw.engine.results import Comparison
from dclfw.reports.comparison import Round, leader_of
from dclfw.reports.comparison_report import summary_of, write_comparison
from dclfw.reports.formatting import defined
from dclfw.studies.candidates import Plan, default_workers, plan, refuse_longer_runs, train, works_of
from dclfw.studies.evaluations import as_trained, with_scores
from dclfw.studies.findings import findings
from dclfw.studies.grid import Cell
from dclfw.studies.halving import halve, rounds_of
from dclfw.studies.kept_work import on_the_same_inputs
from dclfw.studies.saved_comparison import SavedComparison

_NOT_ALL_SCORED = "There is no clear winner, as not every run has a score."


def compare_candidates(
    cells: Sequence[Cell], directory: Path, seeds: int, workers: int | None, halving: bool = False
) -> Comparison:
    """Train the candidates, and write the results and the leader's settings."""
    runs_folder = directory / "halving" if halving else directory
    plans = plan(cells, directory, runs_folder)
    if halving:
        round_ends = rounds_of(plans)
    else:
        refuse_longer_runs(plans, runs_folder, seeds)
    log.info("%d runs: %d candidate(s) with %d seed(s) each.", len(plans) * seeds, len(plans), seeds)
    workers = workers or default_workers(plans)
    rounds: list[Round] = []
    with on_the_same_inputs(works_of(plans, runs_folder, seeds), directory):
        if halving:
            outcomes, rounds = halve(plans, round_ends, runs_folder, seeds, workers)
        else:
            outcomes = train(plans, directory, seeds, workers)

    best = _write_best(plans, leader_of(outcomes, rounds), directory / LEADERS_CONFIG)
    within = runs_folder.relative_to(directory)
    outcomes = as_trained(directory, [run._replace(folder=(within / run.folder).as_posix()) for run in outcomes])
    saved = SavedComparison(outcomes, rounds, best.name if best else None, _summary_run(plans[0], directory))
    saved.write(directory)
    return publish(directory, saved)


def publish(
    directory: Path, saved: SavedComparison, judged_by: str | None = None, failed: Sequence[str] = ()
) -> Comparison:
    """Write a comparison's tables, plots and report with all of its evaluations, and log them to W&B.

    Args:
        directory: The comparison's, which the caller owns.
        saved: What its runs gave.
        judged_by: The key of the evaluation whose verdict the result is to have, in place of the runs' own measure.
        failed: A line for each job of that evaluation that has failed.
    """
    outcomes, notes = with_scores(directory, saved.outcomes)
    best = None if saved.best is None else directory / saved.best
    tables, data, files = write_comparison(directory, outcomes, saved.rounds, best, [*notes, *failed])
    plots = [path for path in files if path.suffix == ".png"]
    log_summary(directory, saved.wandb, summary_of(outcomes, saved.rounds).numbers(), plots)

    means = {}
    for row in data["rows"]:
        means[row["strategy"]] = defined({key: row[key]["mean"] for key in row if "/" in key})
    result = findings(tables, data, [*files, *filter(None, [best])], data["notes"])
    verdict = data
    failures = [f"{run.name}, seed {run.seed}: {run.error}" for run in outcomes if run.error]
    if judged_by is not None:
        verdict = data["evaluations"].get(judged_by, {"winner": None, "recommendation": _NOT_ALL_SCORED})
        failures = list(failed)
    winner, reason = verdict["winner"], verdict["recommendation"]
    return Comparison(directory, means, result.details, [*result.summary, reason], winner, reason, failures)


def _summary_run(first: Plan, directory: Path) -> dict[str, Any]:
    """Return the ``wandb`` settings of the run that holds the table and the plots. It is in the group of the others."""
    settings = Experiment(first.request).resolved()
    own = {"group": first.in_wandb["wandb.group"], "job_type": "summary", "name": f"{directory.name}-summary"}
    own["tags"] = [*settings["wandb"]["tags"], "compare"]
    if settings["trainer"]["logger"] not in (None, True):  # the user has chosen other loggers
        own["mode"] = "disabled"
    return {**settings["wandb"], **own}


def _write_best(plans: Sequence[Plan], leader: str | None, path: Path) -> Path | None:
    """Write the leader's settings, and return where. Without a leader, an earlier one's settings are removed."""
    if leader is None:
        remove_own(path)
        return None
    request = next(candidate.request for candidate in plans if candidate.outcome.name == leader)
    path = place_for(path)
    write_text(path, dump(Experiment(request).resolved()))
    return path
