"""Table 1: probe accuracy on the synthetic set by window and noise, for two encoders."""

import itertools
import math
import statistics
from functools import partial
from pathlib import Path
from typing import Any

from dclfw import graph
from dclfw.base.distributed import available_cores
from dclfw.base.errors import UserError
from dclfw.base.files import write_csv
from dclfw.config import live
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.engine.results import Result
from dclfw.studies.findings import findings
from dclfw.studies.jobs import Job, run_jobs
from dclfw.studies.paper.table1_run import RAW, SUPERVISED, UNTRAINED, run_cell

_NOISES = (0.05, 0.2, 0.5)
_WINDOWS = {f"window {size}": size for size in (1, 3, 5, 27)}
_ROWS = (RAW, UNTRAINED, SUPERVISED, *_WINDOWS)
_ENCODERS = {"plain": "A plain ViT", "locality": "A ViT that can learn locality"}
_PAIR_KEYS = ("pairs/alpha", "pairs/mu_k1", "pairs/bound")

# As published: accuracy at each noise level, then alpha, mu_{k+1} and the bound.
_PAPER = {
    SUPERVISED: (98.4, 70.0, 52.9),
    "window 1": (95.9, 71.2, 53.7, 0, 1),
    "window 3": (97.4, 72.3, 54.0, 0.14, 0.59, 0.68),
    "window 5": (97.7, 72.4, 53.8, 0.27, 0.18, 0.66),
    "window 27": (77.6, 66.4, 52.4, 0.71, 0, 1.42),
}


def run(request: Request, directory: Path) -> Result:
    seeds, workers = request.take_count("seeds", 3), request.take_count("workers", min(8, available_cores()))
    recipe = request._replace(configs=["synthetic", *request.configs])
    cells, jobs = [], []
    for seed, encoder, noise, row in itertools.product(range(seeds), _ENCODERS, _NOISES, _ROWS):
        settings = {"seed_everything": seed, "data.seed": seed, "data.noise": noise}
        settings |= {"model.encoder.locality": encoder == "locality", "model.strategy.size": _WINDOWS.get(row, 1)}
        cells.append({"encoder": encoder, "row": row, "noise": noise, "seed": seed})
        name, own = f"{encoder}-{row}-{noise}-{seed}".replace(" ", "_"), recipe.plus(settings)
        described = [
            [key, live.record(value) if isinstance(value, live.Live) else value] for key, value in own.overrides
        ]
        identity, kept = (
            {"row": row, "flags": [own.configs, own.plugins, described]},
            directory / "runs" / f"{name}.json",
        )
        jobs.append(Job(name, partial(run_cell, row, own), identity, kept, kept.with_name(f"{name}.log")))
        if kept.is_file() and not jobs[-1].kept():
            raise UserError(f"{kept} was computed with other settings. Give another --run_dir, or the same flags.")
    Experiment(own)  # so that a typing error costs no process
    results = run_jobs(jobs, workers, per_process=len(_ROWS) * len(_NOISES))
    if errors := [error for _, error in results if error]:
        raise UserError(f"{len(errors)} run(s) failed, and the others are kept. The first: {errors[0]}")
    runs = [cell | result for cell, (result, _) in zip(cells, results, strict=True)]

    columns = [*cells[0], "probe/accuracy", "probe/miou", *_PAIR_KEYS, "features/pcr"]
    write_csv(path := directory / "results.csv", [columns, *([run.get(key) for key in columns] for run in runs)])
    summary = [_summarized(encoder, row, runs) for encoder in _ENCODERS for row in _ROWS]
    header = ["", *(f"noise {noise}" for noise in _NOISES), "alpha", "mu_k1", "bound"]
    tables = {
        f"{title}: accuracy in percent over {seeds} seed(s), with the paper's figures in brackets": [
            header,
            *(_cells(row) for row in summary if row["encoder"] == encoder),
        ]
        for encoder, title in _ENCODERS.items()
    }
    return findings(tables, {"seeds": seeds, "rows": summary}, [path])


def _summarized(encoder: str, row: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    own = [run for run in runs if (run["encoder"], run["row"]) == (encoder, row)]
    accuracy = {}
    for noise in _NOISES:
        values = [run.get("probe/accuracy", math.nan) for run in own if run["noise"] == noise]
        spread = len(values) > 1 and all(map(math.isfinite, values))
        accuracy[str(noise)] = {
            "mean": statistics.fmean(values),
            "std": statistics.stdev(values) if spread else math.nan,
        }
    alpha, mu = (statistics.fmean(run.get(key, math.nan) for run in own) for key in _PAIR_KEYS[:2])
    pairs = dict(zip(_PAIR_KEYS, (alpha, mu, graph.bound(alpha, mu)), strict=True))
    return {"encoder": encoder, "row": row, "probe/accuracy": accuracy, **pairs}


def _cells(row: dict[str, Any]) -> list[str]:
    ours = [
        f"{100 * cell['mean']:.1f}" + ("" if math.isnan(cell["std"]) else f" ± {100 * cell['std']:.1f}")
        for cell in row["probe/accuracy"].values()
    ]
    ours += ["-" if math.isnan(row[key]) else f"{row[key]:.2f}" for key in _PAIR_KEYS]
    both = itertools.zip_longest(ours, _PAPER.get(row["row"], ()))
    return [row["row"], *(text if paper is None else f"{text} ({paper})" for text, paper in both)]
