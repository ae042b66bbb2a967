"""What the benchmarks of masks share: their flags, resumable jobs, and a table of the means over the draws."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.recipes import Results, cell
from dclfw.config.loading import best_precision
from dclfw.reports.terminal import print_table
from dclfw.studies.jobs import Job


def add_arguments(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1, help="how many runs go on at once")
    parser.add_argument("--only", nargs="+", default=[""], help=f"the runs whose names, such as {example}, start so")


def fastest_precision() -> dict[str, str]:
    """Return the override by which ``evaluate`` fine-tunes in the precision that ``segment`` takes."""
    return {"trainer.precision": best_precision({"precision": "fastest"})}


def job(folder: Path, work: Callable[[], object], settings: object = None) -> Job:
    """Return a job that keeps its result and its log in a folder of its own."""
    return Job(folder.name, work, settings or folder.name, folder / "scores.json", folder / "log.txt")


def print_results(jobs: Mapping[tuple[str, str, int], Job], title: str, keys: Sequence[str]) -> int:
    """Print a row for each name and set, given the jobs by those and their draw. Return 1 if a result is lacking."""
    results: Results = {}
    for (name, images, _), own in jobs.items():
        if kept := own.kept():
            results.setdefault((name, images), []).append(kept["result"])
    rows = [[*row, str(len(draws)), *(cell(draws, key) for key in keys)] for row, draws in results.items()]
    print_table([[title, "images", "draws", *keys], *rows])
    return int(sum(map(len, results.values())) < len(jobs))
