"""Table 1: probe accuracy on the synthetic set by window and noise, for two encoders."""

import itertools
import math
import statistics
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dclfw import graph
from dclfw.base.distributed import available_cores
from dclfw.base.errors import UserError
from dclfw.base.files import place_for, write_csv
from dclfw.config import live
from dclfw.config.request import Request
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result
from dclfw.options.studies import Table1Options
from dclfw.studies.basis import Basis
from dclfw.studies.findings import findings
from dclfw.studies.jobs import Job, run_jobs
from dclfw.studies.kept_work import Work, on_the_same_inputs
from dclfw.studies.paper.table1_run import RAW, SUPERVISED, UNTRAINED, run_cell

_NOISES = (0.05, 0.2, 0.5)
_WINDOWS = {f"window {size}": size for size in (1, 3, 5, 27)}
_ROWS = (RAW, UNTRAINED, SUPERVISED, *_WINDOWS)
_ENCODERS = {"plain": "A plain ViT", "locality": "A ViT that can learn locality"}
_PAIR_KEYS = ("pairs/alpha", "pairs/mu_k1", "pairs/bound")
_MOST_WORKERS = 8  # by default

# As published: accuracy at each noise level, then alpha, mu_{k+1} and the bound.
_PAPER = {
    SUPERVISED: (98.4, 70.0, 52.9),
    "window 1": (95.9, 71.2, 53.7, 0, 1),
    "window 3": (97.4, 72.3, 54.0, 0.14, 0.59, 0.68),
    "window 5": (97.7, 72.4, 53.8, 0.27, 0.18, 0.66),
    "window 27": (77.6, 66.4, 52.4, 0.71, 0, 1.42),
}


class _Cell(NamedTuple):
    """One run of the table."""

    encoder: str
    row: str
    noise: float
    seed: int

    def overrides(self) -> dict[str, Any]:
        return {
            "seed_everything": self.seed,
            "data.seed": self.seed,
            "data.noise": self.noise,
            "model.encoder.locality": self.encoder == "locality",
            "model.strategy.size": _WINDOWS.get(self.row, 1),
        }


def run(request: Request, directory: Path) -> Result:
    """Compute the runs that are missing, and return the table for each encoder."""
    options, rest = split_options(request, Table1Options)
    recipe = rest.on_top_of("synthetic")
    grid = itertools.product(range(options.seeds), _ENCODERS, _NOISES, _ROWS)
    cells = [_Cell(encoder, row, noise, seed) for seed, encoder, noise, row in grid]
    basis = Basis(recipe.plus(cells[0].overrides()))  # first, so that a typing error costs no process
    jobs = [_job(cell, recipe.without(["accept_changes"]), directory / "runs") for cell in cells]

    workers = options.workers or min(_MOST_WORKERS, available_cores())
    with on_the_same_inputs([Work(directory / "runs", basis, has_settings=True)], directory):
        results = run_jobs(jobs, workers, per_process=len(_ROWS) * len(_NOISES))
    errors = [error for _, error in results if error]
    if errors:
        raise UserError(f"{len(errors)} run(s) failed, and the others are kept. The first: {errors[0]}")
    runs = [cell._asdict() | metrics for cell, (metrics, _) in zip(cells, results, strict=True)]

    path = place_for(directory / "results.csv")
    columns = [*_Cell._fields, "probe/accuracy", "probe/miou", *_PAIR_KEYS, "features/pcr"]
    write_csv(path, [columns, *([run.get(key) for key in columns] for run in runs)])

    header = ["", *(f"noise {noise}" for noise in _NOISES), "alpha", "mu_k1", "bound"]
    summaries = []
    tables = {}
    for encoder, name in _ENCODERS.items():
        rows = [_over_seeds(encoder, row, runs) for row in _ROWS]
        title = f"{name}: accuracy in percent over {options.seeds} seed(s), with the paper's figures in brackets"
        tables[title] = [header, *map(_as_texts, rows)]
        summaries += rows
    return findings(tables, {"seeds": options.seeds, "rows": summaries}, [path])


def _job(cell: _Cell, recipe: Request, directory: Path) -> Job:
    """Return the job of one cell. Refuse to replace a result that was computed with other settings."""
    name = f"{cell.encoder}-{cell.row}-{cell.noise}-{cell.seed}".replace(" ", "_")
    request = recipe.plus(cell.overrides())
    overrides = [
        [key, live.record(value) if isinstance(value, live.Live) else value] for key, value in request.overrides
    ]
    identity = {"row": cell.row, "flags": [request.configs, request.plugins, overrides]}
    job = Job(
        name, partial(run_cell, cell.row, request), identity, directory / f"{name}.json", directory / f"{name}.log"
    )
    if job.result_path.is_file() and not job.kept():
        raise UserError(
            f"{job.result_path} was computed with other settings. Give another --run_dir, or the same flags."
        )
    return job


def _over_seeds(encoder: str, row: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Return one row of the table: its accuracy at each noise level, and the measures of its pairs."""
    row_runs = [run for run in runs if run["encoder"] == encoder and run["row"] == row]
    accuracy = {}
    for noise in _NOISES:
        values = [run.get("probe/accuracy", math.nan) for run in row_runs if run["noise"] == noise]
        has_spread = len(values) > 1 and all(map(math.isfinite, values))
        accuracy[str(noise)] = {
            "mean": statistics.fmean(values),
            "std": statistics.stdev(values) if has_spread else math.nan,
        }
    alpha = statistics.fmean(run.get("pairs/alpha", math.nan) for run in row_runs)
    mu = statistics.fmean(run.get("pairs/mu_k1", math.nan) for run in row_runs)
    return {
        "encoder": encoder,
        "row": row,
        "probe/accuracy": accuracy,
        "pairs/alpha": alpha,
        "pairs/mu_k1": mu,
        "pairs/bound": graph.bound(alpha, mu),
    }


def _as_texts(row: dict[str, Any]) -> list[str]:
    """Return a row's name and its figures, each with the paper's in brackets if it has one."""
    texts = []
    for accuracy in row["probe/accuracy"].values():
        text = f"{100 * accuracy['mean']:.1f}"
        if not math.isnan(accuracy["std"]):
            text += f" ± {100 * accuracy['std']:.1f}"
        texts.append(text)
    for key in _PAIR_KEYS:
        texts.append("-" if math.isnan(row[key]) else f"{row[key]:.2f}")
    for place, published in enumerate(_PAPER.get(row["row"], ())[: len(texts)]):
        texts[place] += f" ({published})"
    return [row["row"], *texts]
