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
from dclfw.config.loading import leaves_hold_out_open
from dclfw.config.merge import Config
from dclfw.config.request import Request
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine import resuming
from dclfw.engine.results import Run
from dclfw.engine.run_dir import RunDir
from dclfw.engine.training import carry_out, launch_of
from dclfw.reports.comparison import Outcome
from dclfw.storage.history import read_history
from dclfw.studies.jobs import Job, run_jobs

# The arguments of a model that change the scale of its loss.
_LOSS_SCALE = (
    "loss",
    "negatives",
    "mu",
    "normalize",
    "exclude_positives",
    "temperature",
    "queue_size",
    "weight",
    "terms",
)
_SHORT_RUNS_PER_PROCESS = 10  # a short run takes little longer than importing the libraries
_LONGEST_SLUG = 60


class PlannedRun(NamedTuple):
    """One candidate with one seed."""

    outcome: Outcome
    """The run's name and seed, with no values yet."""
    request: Request
    directory: Path

    @property
    def title(self) -> str:
        """How messages call the run."""
        return f"{self.outcome.name}, seed {self.outcome.seed},"


class Plan(NamedTuple):
    """One candidate, checked and given the budget that all share."""

    request: Request
    group: str
    """The W&B group of its runs."""
    identity: Config
    """The settings that a finished run must have had, to be kept."""
    outcome: Outcome
    """The candidate's name and its first seed, with no values yet."""
    processes: int
    """How many processes one run takes."""

    def runs(self, directory: Path, seeds: int) -> Iterator[PlannedRun]:
        """Yield the run of each seed, in a folder of its own within ``directory``."""
        for seed in range(self.outcome.seed, self.outcome.seed + seeds):
            run_dir = directory / f"{_slug(self.outcome.name)}-seed{seed}"
            request = self.request.plus({"wandb.group": self.group, "seed_everything": seed, "run_dir": run_dir})
            yield PlannedRun(self.outcome._replace(seed=seed), request, run_dir)


def plan(candidates: Mapping[str, Request], directory: Path) -> list[Plan]:
    """Check every candidate before any is trained, so that a typing error costs no time."""
    plans = []
    budget: dict[str, Any] = {}
    for name, request in candidates.items():
        experiment = Experiment(request)
        _check_data(experiment)
        settings = experiment.resolved()
        if not budget:
            budget = _budget_of(settings)
        outcome = Outcome(name, int(settings["seed_everything"]), _loss_scale(settings), experiment.strategy().aligned)
        plans.append(
            Plan(
                request=request.plus(_settable(budget, experiment)),
                group=settings["wandb"]["group"] or os.environ.get("WANDB_RUN_GROUP") or directory.name,
                identity={**settings, "wandb": None, "plugins": None, "budget": budget},
                outcome=outcome,
                processes=launch_of(experiment).processes,
            )
        )
    _check_plugins(settings["plugins"], directory / "plugins.json")
    return plans


def refuse_other_runs(plans: Sequence[Plan], directory: Path, seeds: int) -> None:
    """Refuse a directory whose runs had another model or other data, before their results are replaced by failures."""
    for candidate in plans:
        for run in candidate.runs(directory, seeds):
            run_dir = RunDir(str(run.directory), "compare")
            if not (run_dir.config.is_file() and run_dir.last.is_file()):
                continue
            experiment = Experiment(run.request)
            changes = resuming.changed_settings(run_dir, experiment.resolved())
            excused = set(resuming.may_be_moves(changes))  # which the run judges by its fingerprints
            if leaves_hold_out_open(experiment.checked):
                excused.add("data.hold_out")
            lines = [
                f"\n  {key}: {old} -> {new}"
                for key, (old, new) in changes.items()
                if key.startswith(("model.", "data.")) and key not in excused
            ]
            if lines:
                raise UserError(
                    f"{run.directory} holds a run with other settings:{''.join(lines)}\nGive the earlier values as "
                    "flags to go on with this comparison, or give another --run_dir."
                )


def train(plans: Sequence[Plan], directory: Path, seeds: int, workers: int, short: bool = False) -> list[Outcome]:
    """Train each candidate with each seed. Finished runs are kept, cut ones go on, and a failed one stops no other.

    Runs that are ``short`` share their processes.
    """
    planned = [(run, candidate.identity) for candidate in plans for run in candidate.runs(directory, seeds)]
    planned.sort(key=lambda pair: pair[0].outcome.seed)  # a comparison that is cut short then has every candidate
    jobs = [
        Job(run.title, partial(_fit, run.request), identity, run.directory / "finished.json", run.directory / "log.txt")
        for run, identity in planned
    ]
    results = run_jobs(jobs, workers, per_process(plans) if short else 1)

    outcomes = []
    for (run, _), (pretrained, error) in zip(planned, results, strict=True):
        if error:
            outcomes.append(run.outcome._replace(error=error))
            continue
        history = read_history(run.directory)
        untrained = history.get(REFERENCE_EPOCH, {})
        outcomes.append(run.outcome._replace(values=history[max(history)], untrained=untrained, pretrained=pretrained))
    return outcomes


def per_process(plans: Sequence[Plan]) -> int:
    """Return how many short runs may share a process.

    A run that starts other ranks needs its own process, and so does one with a live object, which training changes.
    """
    for candidate in plans:
        has_live_object = any(any(live.places(value)) for _, value in candidate.request.overrides)
        if candidate.processes > 1 or has_live_object:
            return 1
    return _SHORT_RUNS_PER_PROCESS


def fit_to_the_end(request: Request) -> Run:
    """Train a run, and fail if its time is up first."""
    run = carry_out(request)
    if not run.details["finished"]:
        raise UserError("The run's trainer.max_time is up. The same command goes on with it.")
    return run


def _fit(request: Request) -> bool:
    """Train a run, and return whether it began with trained weights."""
    return fit_to_the_end(request).details["pretrained"]


def _check_data(experiment: Experiment) -> None:
    data = experiment.make(experiment.checked["data"], LightningDataModule)
    if isinstance(data, DenseDataModule):
        data.work_device = experiment.device()
        data.check()


def _budget_of(settings: Config) -> dict[str, Any]:
    """Return the settings that decide how long a run trains, by their dotted keys."""
    trainer = settings["trainer"]
    budget = {f"trainer.{name}": trainer[name] for name in ("max_epochs", "max_steps") if name in trainer}
    data_arguments = settings["data"].get("init_args", {})
    if "epoch_size" in data_arguments:
        budget["data.epoch_size"] = data_arguments["epoch_size"]
    return budget


def _settable(budget: Mapping[str, Any], experiment: Experiment) -> dict[str, Any]:
    """Return the part of a budget that can be given to an experiment. A live datamodule takes no overrides."""
    return {key: value for key, value in budget.items() if isinstance(experiment.checked[key.partition(".")[0]], dict)}


def _loss_scale(settings: Config) -> str:
    """Return a text that is equal for runs whose losses can be compared."""
    model = settings["model"]
    return json.dumps([model["class_path"], *(model["init_args"].get(key) for key in _LOSS_SCALE)])


def _check_plugins(plugins: Sequence[str], record: Path) -> None:
    """Warn of an edited plugin, whose finished runs may be out of date. It may only have gained a class."""
    first_digests = json.loads(read_text(record)) if record.is_file() else {}
    for name in plugins:
        if not Path(name).is_file():
            continue
        digest = hashlib.sha256(Path(name).read_bytes()).hexdigest()
        if first_digests.setdefault(name, digest) != digest:
            log.warning(
                "%s has changed since the first runs here. Delete the runs that it affects, to redo them.", name
            )
    write_text(record, json.dumps(first_digests))


def _slug(name: str) -> str:
    """Return a file name that is readable, and differs whenever the name does."""
    plain = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-.")[:_LONGEST_SLUG]
    if plain == name:
        return plain
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"
