"""Where agreement and PCR hold beyond runs from scratch: on finished models, and where the reference is circular."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.base.files import write_csv
from dclfw.commands.score import score
from dclfw.config.request import Request
from dclfw.engine.results import Result, Table
from dclfw.metrics.health import MIOU, is_below_start
from dclfw.reports.comparison import Candidate, Outcome, candidates_of
from dclfw.reports.ranking import DSE, HARMLESS, PCR_APART, PCR_WHOLE, predictions, table_of
from dclfw.studies.findings import findings
from dclfw.studies.jobs import run_jobs
from dclfw.studies.measures.measuring import Measures


class Group(NamedTuple):
    """Short runs of one recipe from trained weights, which differ in their learning rate."""

    recipe: str
    start: str
    rates: Sequence[float]
    settings: Mapping[str, Any]


_DINO, _RESNET = "facebook/dinov2-small", "resnet18.a1_in1k"
REFERENCES = [_DINO, _RESNET, "resnet50.a1_in1k"]
FINISHED = [*REFERENCES, "resnet34.a1_in1k", "microsoft/resnet-18", "google/vit-base-patch16-224"]
FINISHED += ["facebook/vit-mae-base"]
GROUPS = {
    "folder": Group("folder", _RESNET, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2), {"data.epoch_size": 640}),
    "distill": Group("distill", _RESNET, (1e-4, 5e-4, 2e-3, 6e-3, 2e-2, 6e-2), {"data.epoch_size": 320}),
    "adapt": Group("adapt", _DINO, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2), {"data.epoch_size": 100}),
}
_IMAGES = 64
_SHORT = {"trainer.max_epochs": 1, "model.schedule.warmup_epochs": 0.1, "trainer.limit_val_batches": 0}
_SCORED = {"features/pcr": -1, "val/backbone/loss": -1, "features/effective_rank": 1}


def run(request: Request, directory: Path) -> Result:
    seeds, workers = request.take_count("seeds", 1), request.take_count("workers", 1)
    if (root := dict(request.overrides).get("data.root")) is None:
        raise UserError("This study needs images with masks. Give their folder as --data.root DIR.")

    def recipe(name: str, settings: Mapping[str, Any]) -> Request:
        own = {**_SHORT, "data.probe_images": _IMAGES, **settings}
        return Request([name, *request.configs], request.plugins, []).plus(own).plus(request.overrides)

    references = {f"agreement with {name}": name for name in REFERENCES}
    measures, agreements = Measures(recipe("folder", {}), references), dict.fromkeys(references, 1)
    outcomes = {"finished": _finished(measures, root, directory / "finished", workers)}
    for name, group in GROUPS.items():
        base = recipe(group.recipe, {"init_from": group.start, **group.settings})
        candidates = {f"rate {rate:g}": base.plus({"model.optimizer.lr": rate}) for rate in group.rates}
        outcomes[name] = measures.of_runs(candidates, directory / name, seeds, workers)

    finished = candidates_of(outcomes["finished"])
    directions = {**_SCORED, PCR_WHOLE: -1, PCR_APART: -1, DSE: 1, **agreements}
    tables = {"Finished models": table_of(predictions(finished, directions))}
    for name, group in GROUPS.items():
        starts = [each for each in finished if each.name == group.start]
        tables[f"{name}, from {group.start}"] = judged(candidates_of(outcomes[name]), starts, agreements)
    keys = [MIOU, *directions, HARMLESS]
    runs = [(name, run) for name, own in outcomes.items() for run in own]
    rows = [[name, run.name, run.seed, *map(run.values.get, keys), run.error] for name, run in runs]
    write_csv(directory / "results.csv", [["group", "model", "seed", *keys, "error"], *rows])
    notes = [f"{name}, {run.name}, failed: {run.error}" for name, run in runs if run.error]
    return findings(tables, {"tables": tables, "notes": notes}, [directory / "results.csv"], notes)


def _finished(measures: Measures, root: Any, directory: Path, workers: int) -> list[Outcome]:
    def measure(model: str) -> dict[str, Any]:
        scored = score(model, {"data.root": root, "data.monitor_size": _IMAGES}).metrics
        return {**{key: scored[key] for key in _SCORED if scored[key] is not None}, **measures.of(model)}

    jobs = [measures.job(model, model, directory / Path(model).name) for model in FINISHED]
    found = run_jobs([job._replace(work=partial(measure, job.name)) for job in jobs], workers, len(jobs))
    pairs = zip(FINISHED, found, strict=True)
    return [Outcome(model, 0, "", True, values or {}, error=error) for model, (values, error) in pairs]


def judged(trained: Sequence[Candidate], starts: Sequence[Candidate], directions: Mapping[str, int]) -> Table:
    """Rank the runs and their start by each measure, and count where it rightly tells a gain from a loss."""
    header, *rows = table_of(predictions([*starts, *trained], directions))

    def worse(key: str) -> np.ndarray:
        return np.array([is_below_start(run.mean(key), start.mean(key)) for start in starts for run in trained])

    counts = {key: f"{(worse(key) == worse(MIOU)).sum()} of {len(worse(MIOU))}" for key in directions}
    return [[*header, "right about the start"], *([*row, counts.get(row[0], "")] for row in rows)]
