"""Training the candidates of a comparison, and writing its results."""

from collections.abc import Mapping
from pathlib import Path

from dclfw.base.files import write_text
from dclfw.config.experiment import Experiment, dump
from dclfw.config.request import Request
from dclfw.engine.results import Comparison
from dclfw.reports.comparison_report import write_comparison
from dclfw.reports.formatting import defined
from dclfw.studies.candidates import plan, refuse_other_runs, train
from dclfw.studies.findings import findings
from dclfw.studies.halving import halve


def compare_candidates(
    candidates: Mapping[str, Request], directory: Path, seeds: int, workers: int, halving: bool = False
) -> Comparison:
    """Train the candidates, and write the results and the leader's settings."""
    plans = plan(candidates, directory)
    runs_folder = directory / "halving" if halving else directory
    refuse_other_runs(plans, runs_folder, seeds)
    if halving:
        outcomes, rounds = halve(plans, runs_folder, seeds, workers)
    else:
        outcomes = train(plans, directory, seeds, workers)
        rounds = []
    tables, data = write_comparison(directory, outcomes, rounds)
    files = [directory / "results.csv", directory / "report.html"]
    failures = [f"{run.name}, seed {run.seed}: {run.error}" for run in outcomes if run.error]

    best = directory / "best.yaml"
    if data["leader"] is None or (halving and failures):
        best.unlink(missing_ok=True)
    else:
        leader = next(candidate for candidate in plans if candidate.outcome.name == data["leader"])
        write_text(best, dump(Experiment(leader.request).resolved()))
        files.append(best)

    means = {}
    for row in data["rows"]:
        means[row["strategy"]] = defined({key: row[key]["mean"] for key in row if "/" in key})
    result = findings(tables, data, files, data["notes"])
    summary = [*result.summary, data["recommendation"]]
    return Comparison(directory, means, result.details, summary, data["winner"], data["recommendation"], failures)
