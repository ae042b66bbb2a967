"""Where agreement and PCR hold beyond runs from scratch: on finished models, and where the reference is circular."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dclfw.base.files import place_for, write_csv
from dclfw.config.experiment import Experiment
from dclfw.config.merge import escaped
from dclfw.config.request import Request
from dclfw.data.layouts.image_set import Folder
from dclfw.engine.arguments import split_options
from dclfw.engine.inference.scoring import score_model
from dclfw.engine.results import Result, Table
from dclfw.metrics.health import MIOU, is_below_start
from dclfw.options.commands import ScoreOptions
from dclfw.options.studies import ReferencesOptions
from dclfw.reports.comparison import Candidate, Outcome, candidates_of
from dclfw.reports.ranking import DSE, HARMLESS, PCR_APART, PCR_WHOLE, predictions, table_of
from dclfw.studies.basis import Basis
from dclfw.studies.candidates import plan, works_of
from dclfw.studies.findings import findings
from dclfw.studies.grid import Cell
from dclfw.studies.jobs import run_jobs
from dclfw.studies.kept_work import Work, on_the_same_inputs
from dclfw.studies.measures.measuring import Measures


class Group(NamedTuple):
    """Short runs of one recipe from trained weights, which differ in their learning rate."""

    recipe: str
    start: str
    rates: Sequence[float]
    settings: Mapping[str, Any]


_DINO = "facebook/dinov2-small"
_RESNET = "resnet18.a1_in1k"
REFERENCES = [_DINO, _RESNET, "resnet50.a1_in1k"]
FINISHED = [
    *REFERENCES,
    "resnet34.a1_in1k",
    "microsoft/resnet-18",
    "google/vit-base-patch16-224",
    "facebook/vit-mae-base",
]
GROUPS = {
    "folder": Group("folder", _RESNET, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2), {"data.epoch_size": 640}),
    "distill": Group("distill", _RESNET, (1e-4, 5e-4, 2e-3, 6e-3, 2e-2, 6e-2), {"data.epoch_size": 320}),
    "adapt": Group("adapt", _DINO, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2), {"data.epoch_size": 100}),
}
_IMAGES = 64
_SHORT = {
    "trainer.max_epochs": 1,
    "model.schedule.warmup_epochs": 0.1,
    "trainer.limit_val_batches": 0,
    "data.probe_images": _IMAGES,
}
# The measures of `dclfw score`, each with 1 if a higher value is taken as better, and -1 if a lower one.
_SCORED = {"features/pcr": -1, "val/backbone/loss": -1, "features/effective_rank": 1}


def run(request: Request, directory: Path) -> Result:
    """Measure the finished models and each group's runs, and judge each measure against mIoU."""
    options, rest = split_options(request, ReferencesOptions)
    shared = rest.plus({"data.root": escaped(options.root)})
    recipe = shared.on_top_of("folder", _SHORT)
    references = {f"agreement with {name}": name for name in REFERENCES}
    measures = Measures(recipe, references)
    scoring = ScoreOptions(images=_IMAGES, accelerator=Experiment(recipe).device().type)

    # Each finished model is the basis's reference, so that the weights of a local one count among the inputs.
    folders = {model: directory / "finished" / Path(model).name for model in FINISHED}
    works = [Work(folder, Basis(recipe.plus({"pairs.reference": model}))) for model, folder in folders.items()]
    plans = {}
    for name, group in GROUPS.items():
        base = shared.on_top_of(group.recipe, {**_SHORT, "init_from": group.start, **group.settings})
        candidates = {f"rate {rate:g}": base.plus({"model.optimizer.lr": rate}) for rate in group.rates}
        plans[name] = plan([Cell(*named) for named in candidates.items()], directory / name)
        works += works_of(plans[name], directory / name, options.seeds)

    measure = partial(_measure_finished, measures, scoring, Folder(root=options.root))
    with on_the_same_inputs(works, directory):
        outcomes = {"finished": _finished_models(measures, measure, folders, options.workers)}
        for name in GROUPS:
            outcomes[name] = measures.of_runs(plans[name], directory / name, options.seeds, options.workers)
    return _report(outcomes, dict.fromkeys(references, 1), directory / "results.csv")


def _measure_finished(measures: Measures, scoring: ScoreOptions, folder: Folder, model: str) -> dict[str, float]:
    """Return a model's measures, with those of `dclfw score` that are defined."""
    scored = score_model(model, scoring, folder)
    return {**{key: scored[key] for key in _SCORED if not math.isnan(scored[key])}, **measures.of(model)}


def _finished_models(
    measures: Measures, measure: Callable[[str], dict[str, float]], folders: Mapping[str, Path], workers: int
) -> list[Outcome]:
    jobs = []
    for model, folder in folders.items():
        job = measures.job(model, model, folder)
        jobs.append(job._replace(work=partial(measure, model)))
    outcomes = []
    for model, (values, error) in zip(folders, run_jobs(jobs, workers, len(jobs)), strict=True):
        outcomes.append(Outcome(model, seed=0, loss_scale="", aligned=True, values=values or {}, error=error))
    return outcomes


def _report(outcomes: Mapping[str, Sequence[Outcome]], agreements: Mapping[str, int], path: Path) -> Result:
    """Write a row for each model and run to ``path``, and return a table for each group."""
    finished = candidates_of(outcomes["finished"])
    directions = {**_SCORED, PCR_WHOLE: -1, PCR_APART: -1, DSE: 1, **agreements}
    tables = {"Finished models": table_of(predictions(finished, directions))}
    for name, group in GROUPS.items():
        starts = [candidate for candidate in finished if candidate.name == group.start]
        tables[f"{name}, from {group.start}"] = judged(candidates_of(outcomes[name]), starts, agreements)

    keys = [MIOU, *directions, HARMLESS]
    rows = []
    notes = []
    for name, group_outcomes in outcomes.items():
        for outcome in group_outcomes:
            rows.append([name, outcome.name, outcome.seed, *map(outcome.values.get, keys), outcome.error])
            if outcome.error:
                notes.append(f"{name}, {outcome.name}, failed: {outcome.error}")
    path = place_for(path)
    write_csv(path, [["group", "model", "seed", *keys, "error"], *rows])
    return findings(tables, {"tables": tables, "notes": notes}, [path], notes)


def judged(trained: Sequence[Candidate], starts: Sequence[Candidate], directions: Mapping[str, int]) -> Table:
    """Rank the runs and their start by each measure, and count where the measure rightly tells a gain from a loss."""

    def is_worse(key: str) -> np.ndarray:
        return np.array([is_below_start(run.mean(key), start.mean(key)) for start in starts for run in trained])

    has_lost = is_worse(MIOU)
    right = {key: f"{(is_worse(key) == has_lost).sum()} of {len(has_lost)}" for key in directions}
    header, *rows = table_of(predictions([*starts, *trained], directions))
    return [[*header, "right about the start"], *([*row, right.get(row[0], "")] for row in rows)]
