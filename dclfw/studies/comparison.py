"""Training the candidates of a comparison, and writing its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dclfw.base.files import place_for, remove_own, write_text
from dclfw.config.experiment import Experiment, dump
from dclfw.config.loading import LEADERS_CONFIG
from dclfw.config.request import Request
from dclfw.engine.results import Comparison
from dclfw.reports.comparison import Round, leader_of
from dclfw.reports.comparison_report import write_comparison
from dclfw.reports.formatting import defined
from dclfw.studies.candidates import Plan, plan, refuse_longer_runs, train, works_of
from dclfw.studies.findings import findings
from dclfw.studies.halving import halve, rounds_of
from dclfw.studies.kept_work import on_the_same_inputs


def compare_candidates(
    candidates: Mapping[str, Request], directory: Path, seeds: int, workers: int, halving: bool = False
) -> Comparison:
    """Train the candidates, and write the results and the leader's settings."""
    runs_folder = directory / "halving" if halving else directory
    plans = plan(candidates, directory, runs_folder)
    if halving:
        round_ends = rounds_of(plans)
    else:
        refuse_longer_runs(plans, runs_folder, seeds)
    rounds: list[Round] = []
    with on_the_same_inputs(works_of(plans, runs_folder, seeds), directory):
        if halving:
            outcomes, rounds = halve(plans, round_ends, runs_folder, seeds, workers)
        else:
            outcomes = train(plans, directory, seeds, workers)
    failures = [f"{run.name}, seed {run.seed}: {run.error}" for run in outcomes if run.error]

    best = _write_best(plans, leader_of(outcomes, rounds), directory / LEADERS_CONFIG)
    tables, data, files = write_comparison(directory, outcomes, rounds, best)
    if best is not None:
        files.append(best)

    means = {}
    for row in data["rows"]:
        means[row["strategy"]] = defined({key: row[key]["mean"] for key in row if "/" in key})
    result = findings(tables, data, files, data["notes"])
    summary = [*result.summary, data["recommendation"]]
    return Comparison(directory, means, result.details, summary, data["winner"], data["recommendation"], failures)


def _write_best(plans: Sequence[Plan], leader: str | None, path: Path) -> Path | None:
    """Write the leader's settings, and return where. Without a leader, an earlier one's settings are removed."""
    if leader is None:
        remove_own(path)
        return None
    request = next(candidate.request for candidate in plans if candidate.outcome.name == leader)
    path = place_for(path)
    write_text(path, dump(Experiment(request).resolved()))
    return path
