"""Which pairs give good heads on frozen features, and whether the bound of Theorem 2.4 tells."""

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dclfw.base.files import place_for, write_csv
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.core.component import class_path
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result, Table
from dclfw.metrics.health import MIOU
from dclfw.options.studies import PairsOptions
from dclfw.reports.ranking import predict, table_of
from dclfw.studies.basis import Basis
from dclfw.studies.candidates import slug
from dclfw.studies.findings import findings
from dclfw.studies.jobs import Job, run_jobs
from dclfw.studies.kept_work import Work, on_the_same_inputs
from dclfw.studies.measures.frozen_run import CLUSTER_MIOU, CONTROLS, FEATURES, BenchmarkData, run_control, run_pairs
from dclfw.studies.measures.guide import image_sets

_BY_COLOR = "LookAlike(16, Neighborhood(11))"
STRATEGIES = (
    *(f"Neighborhood({size})" for size in (3, 5, 7, 11, 21)),
    *(f"TopK({k}, AllPairs)" for k in (16, 96)),
    *("LookAlike(8, Neighborhood(5))", _BY_COLOR),
    *(f"Across({k})" for k in (4, 40, 400)),
    *(f"Mix([Across(40), {within}])" for within in ("Neighborhood(3)", _BY_COLOR)),
)
# A lower value of each is taken as better.
_MEASURES = ("pairs/alpha", "pairs/bound", "graph/bound")
_ESTIMATES = tuple(f"{key}_estimate" for key in _MEASURES)
_SCORES = (MIOU, CLUSTER_MIOU)
_COLUMNS = (*_SCORES, *_MEASURES, *_ESTIMATES, "pairs/mu_k1", "graph/gamma_k1")
_JOBS_PER_PROCESS = 20

Rows = Mapping[str, Sequence[Mapping[str, float]]]
"""Each seed's values, by the name of a strategy or a control."""


def run(request: Request, directory: Path) -> Result:
    """Score the head of every strategy and every control on every image set, and correlate each measure with that."""
    options, rest = split_options(request, PairsOptions)
    recipe = rest.on_top_of("frozen", {"data": class_path(BenchmarkData)})
    bases = {name: recipe.plus(images) for name, images in image_sets(Path(options.root).expanduser()).items()}
    works = [Work(directory / name, Basis(base), has_settings=True) for name, base in bases.items()]
    jobs = {
        (name, row, seed): _job(row, base, seed, directory / name)
        for seed in range(options.seeds)
        for name, base in bases.items()
        for row in (FEATURES, *CONTROLS, *STRATEGIES)
    }
    with on_the_same_inputs(works, directory):
        results = run_jobs(list(jobs.values()), options.workers, _JOBS_PER_PROCESS)

    by_set: dict[str, dict[str, list[Mapping[str, float]]]] = {name: {} for name in bases}
    lines, notes = [], []
    for (name, row, seed), (values, error) in zip(jobs, results, strict=True):
        lines.append([name, row, seed, *map((values or {}).get, _COLUMNS), error])
        if values is None:
            notes.append(f"{name}, {row}, seed {seed}, failed: {error}")
        else:
            by_set[name].setdefault(row, []).append(values)
    path = place_for(directory / "results.csv")
    write_csv(path, [["images", "row", "seed", *_COLUMNS, "error"], *lines])
    tables = {title: table for name, rows in by_set.items() for title, table in _tables(name, rows).items()}
    return findings(tables, {"tables": tables, "notes": notes}, [path], notes)


def _job(row: str, base: Request, seed: int, folder: Path) -> Job:
    request = base.plus({"seed_everything": seed})
    if row not in STRATEGIES:
        work = partial(run_control, row, request)
    else:
        reference = Experiment(base).config["init_from"]
        work = partial(run_pairs, request.plus({"model.strategy": row, "pairs.reference": reference}))
    name = f"{slug(row)}-seed{seed}"
    return Job(
        f"{folder.name}, {row}, seed {seed},", work, [row, seed], folder / f"{name}.json", folder / f"{name}.log"
    )


def _tables(name: str, rows: Rows) -> dict[str, Table]:
    """Return one image set's scores and measures, and how well each measure ranks the strategies by each score."""
    keys = (*_MEASURES, *_ESTIMATES)
    overview: list[list[Any]] = [["", *_SCORES, *keys]]
    for row, seeds in rows.items():
        measures = [_mean(seeds, key) for key in keys]
        cells = ["" if math.isnan(value) else f"{value:.3f}" for value in measures]
        overview.append([row, *(_percent(seeds, key) for key in _SCORES), *cells])
    tables = {name: overview}

    strategies = [seeds for row, seeds in rows.items() if row in STRATEGIES]
    means = {key: np.array([_mean(seeds, key) for seeds in strategies]) for key in (*_SCORES, *keys)}
    for score in _SCORES:
        predictions = {key: predict(means[key], means[score], direction=-1) for key in keys}
        tables[f"{name}, against {score}"] = table_of({key: found for key, found in predictions.items() if found})
    return tables


def _mean(seeds: Sequence[Mapping[str, float]], key: str) -> float:
    values = [row[key] for row in seeds if key in row]
    return statistics.fmean(values) if values else math.nan


def _percent(seeds: Sequence[Mapping[str, float]], key: str) -> str:
    spread = f" ± {100 * statistics.stdev(row[key] for row in seeds):.1f}" if len(seeds) > 1 else ""
    return f"{100 * _mean(seeds, key):.1f}{spread}"
