"""Training several candidates with one budget and the same seeds, each run in a process of its own."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lightning import LightningDataModule

from dclfw.base.errors import UserError, log
from dclfw.base.files import read_text, write_text
from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.config import live
from dclfw.config.experiment import Experiment
from dclfw.config.merge import Config
from dclfw.config.request import Request
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.results import Run
from dclfw.engine.training import carry_out, launch_of
from dclfw.reports.comparison import Outcome
from dclfw.storage.history import read_history
from dclfw.studies.jobs import Job, run_jobs

_BUDGET = ("trainer.max_epochs", "trainer.max_steps", "data.epoch_size")
_OF_THE_LOSS = ("negatives", "mu", "normalize", "exclude_positives", "temperature", "queue_size")
_LOSS_SCALE = ("loss", *_OF_THE_LOSS, "weight", "terms")
_SHARING = 10  # runs in a process. A short one takes little longer than importing the libraries.


class Plan(NamedTuple):
    """One candidate, checked and given the budget that all share."""

    request: Request
    group: str
    identity: Config
    """What a finished run must have had, to be kept."""
    outcome: Outcome
    """Its name and its first seed, with no values yet."""
    processes: int
    """How many processes one run of it takes."""

    def runs(self, directory: Path, seeds: int) -> Iterator[tuple[Outcome, Request, Path]]:
        """Yield the empty outcome, the request and the directory of each seed's run."""
        for seed in range(self.outcome.seed, self.outcome.seed + seeds):
            own = directory / f"{_slug(self.outcome.name)}-seed{seed}"
            request = self.request.plus({"wandb.group": self.group, "seed_everything": seed, "run_dir": own})
            yield self.outcome._replace(seed=seed), request, own


def plan(candidates: Mapping[str, Request], directory: Path) -> list[Plan]:
    """Check every candidate before any is trained, so that a typing error costs no time."""
    plans, budget = [], None
    for name, request in candidates.items():
        experiment = Experiment(request)
        data = experiment.make(experiment.checked["data"], LightningDataModule)
        if isinstance(data, DenseDataModule):
            data.work_device = experiment.device()
            data.check()
        settings = experiment.resolved()
        budget = budget or _budget_of(settings)
        model, first_seed, aligned = settings["model"], int(settings["seed_everything"]), experiment.strategy().aligned
        scale = json.dumps([model["class_path"], *(model["init_args"].get(key) for key in _LOSS_SCALE)])
        settable = [section for section in ("trainer", "data") if isinstance(experiment.checked[section], dict)]
        shared = {key: value for key, value in budget.items() if key.partition(".")[0] in settable}
        group = settings["wandb"]["group"] or os.environ.get("WANDB_RUN_GROUP") or directory.name
        identity = {**settings, "wandb": None, "plugins": None, "budget": budget}
        outcome = Outcome(name, first_seed, scale, aligned)
        plans.append(Plan(request.plus(shared), group, identity, outcome, launch_of(experiment).processes))
    _check_plugins(settings["plugins"], directory / "plugins.json")
    return plans


def train(plans: Sequence[Plan], directory: Path, seeds: int, workers: int, short: bool = False) -> list[Outcome]:
    """Train each candidate with each seed. Finished runs are kept, cut ones go on, and a failed one stops no other.

    Runs that are ``short`` share their processes.
    """
    planned = []
    for each in plans:
        for outcome, request, own in each.runs(directory, seeds):
            work, name = partial(_fit, request), f"{outcome.name}, seed {outcome.seed},"
            planned.append((outcome, Job(name, work, each.identity, own / "finished.json", own / "log.txt")))
    planned.sort(key=lambda pair: pair[0].seed)  # a comparison that is cut short then has every candidate
    results = run_jobs([run for _, run in planned], workers, per_process(plans) if short else 1)
    return [_finished(*pair, *result) for pair, result in zip(planned, results, strict=True)]


def per_process(plans: Sequence[Plan]) -> int:
    """Return how many short runs may share a process.

    One that starts other ranks needs its own, and so does one with a live object, which training changes.
    """
    has_live = any(any(live.places(value)) for each in plans for _, value in each.request.overrides)
    return _SHARING if all(each.processes == 1 for each in plans) and not has_live else 1


def fit_to_the_end(request: Request) -> Run:
    """Train a run, and fail if its time is up first."""
    run = carry_out(request)
    if not run.details["finished"]:
        raise UserError("Its trainer.max_time is up. The same command goes on with it.")
    return run


def _fit(request: Request) -> bool:
    return fit_to_the_end(request).details["pretrained"]


def _finished(outcome: Outcome, run: Job, pretrained: bool, error: str | None) -> Outcome:
    if error:
        return outcome._replace(error=error)
    rows = read_history(run.log_path.parent)
    return outcome._replace(values=rows[max(rows)], untrained=rows.get(REFERENCE_EPOCH, {}), pretrained=pretrained)


def _check_plugins(plugins: Sequence[str], record: Path) -> None:
    """Warn of an edited plugin, whose finished runs may be out of date. It may only have gained a class."""
    now = {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in plugins if Path(name).is_file()}
    before = json.loads(read_text(record)) if record.is_file() else {}
    for name in now:
        if before.setdefault(name, now[name]) != now[name]:
            log.warning(
                "%s has changed since the first runs here. Delete the runs that it affects, to redo them.", name
            )
    write_text(record, json.dumps(before))


def _budget_of(settings: Config) -> dict[str, Any]:
    sections = {"trainer": settings["trainer"], "data": settings["data"].get("init_args", {})}
    places = {key: key.split(".") for key in _BUDGET}
    return {key: sections[section][name] for key, (section, name) in places.items() if name in sections[section]}


def _slug(name: str) -> str:
    """Return a file name that is readable, and differs whenever the name does."""
    plain = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-.")[:60]
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"
