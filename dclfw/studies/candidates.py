"""Training several candidates with one budget and the same seeds, in processes apart."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dclfw.base.devices import uses_cuda
from dclfw.base.distributed import available_cores
from dclfw.base.errors import UserError
from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.config import live
from dclfw.config.experiment import Experiment
from dclfw.config.loading import leaves_hold_out_open
from dclfw.config.merge import Config, escaped
from dclfw.config.recipes import read_config
from dclfw.config.request import Request
from dclfw.config.steps import SHARED_BATCH
from dclfw.config.sweep import Sweep
from dclfw.engine.results import Run
from dclfw.engine.run_dir import RunDir
from dclfw.engine.training import carry_out, launch_of
from dclfw.metrics.health import AGREEMENT, MIOU
from dclfw.reports.answer import name_of_start
from dclfw.reports.comparison import Outcome
from dclfw.reports.leads import ByImage
from dclfw.storage.history import read_history
from dclfw.studies.basis import Basis
from dclfw.studies.grid import Cell
from dclfw.studies.jobs import Job, run_jobs
from dclfw.studies.kept_work import Work, last_checkpoint, refuse_mixed_scores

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
_MOST_DEFAULT_WORKERS = 4  # each takes about 2 GB
_LONGEST_SLUG = 60
_LONGEST_TAG = 64  # that W&B takes
_MONITOR_OF_MEASURE = {MIOU: "ProbeMonitor", AGREEMENT: "PairMonitor"}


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
    in_wandb: Config
    """The overrides that arrange its runs in W&B."""
    identity: Config
    """The settings that a finished run must have had, to be kept."""
    outcome: Outcome
    """The candidate's name and its first seed, with no values yet."""
    processes: int
    """How many processes one run takes."""
    basis: Basis

    def runs(self, directory: Path, seeds: int) -> Iterator[PlannedRun]:
        """Yield the run of each seed, in a folder of its own within ``directory``."""
        for seed in range(self.outcome.seed, self.outcome.seed + seeds):
            run_dir = directory / f"{slug(self.outcome.name)}-seed{seed}"
            own = {**self.in_wandb, "seed_everything": seed, "run_dir": run_dir, "accept_changes": False}
            request = self.request.plus(own)
            yield PlannedRun(self.outcome._replace(seed=seed, folder=run_dir.name), request, run_dir)


def plan(cells: Sequence[Cell], directory: Path, runs_folder: Path | None = None) -> list[Plan]:
    """Check every candidate before any is trained, so that a typing error costs no time.

    The runs are in ``runs_folder``, which by default is the ``directory`` of the results.
    """
    plans = []
    budgets: dict[object, dict[str, Any]] = {}
    hold_out = _earlier_hold_out(runs_folder or directory)
    for cell in cells:
        try:
            plans.append(_plan_of(cell, budgets, hold_out, directory))
        except UserError as error:
            if not cell.swept:
                raise
            raise UserError(f"{cell.name}: {error}") from error
    bases = [candidate.basis for candidate in plans]
    holds = all(basis.from_scratch for basis in bases) and len({basis.reference for basis in bases}) == 1
    return [candidate._replace(outcome=candidate.outcome._replace(agreement_holds=holds)) for candidate in plans]


def _plan_of(cell: Cell, budgets: dict[object, dict[str, Any]], hold_out: str | None, directory: Path) -> Plan:
    """Plan one candidate. It gets the budget of the first whose trainer and data are swept to the same values."""
    is_open = hold_out is not None and leaves_hold_out_open(Experiment(cell.request).checked)
    request = cell.request.plus({"data.hold_out": hold_out}) if is_open else cell.request
    experiment = Experiment(request)
    settings = experiment.resolved()
    settings.pop(SHARED_BATCH, None)  # which says who chose the batch, and changes no result
    budget_values = tuple(pair for pair in cell.swept if pair[0].startswith(("trainer.", "data", "vars.")))
    budget = budgets.setdefault(budget_values, _budget_of(settings))
    request = request.plus(_settable(budget, experiment))
    strategy = experiment.strategy()
    is_aligned = strategy.aligned and strategy.scope == "image"
    outcome = Outcome(cell.name, int(settings["seed_everything"]), _loss_scale(settings), is_aligned)
    return Plan(
        request=request,
        in_wandb=_arranged(cell, settings["wandb"], directory),
        identity={**settings, "wandb": None, "plugins": None, "budget": budget},
        outcome=outcome._replace(base=cell.base, swept=cell.swept, start=name_of_start(settings)),
        processes=launch_of(experiment).processes,
        basis=Basis(request),
    )


def _arranged(cell: Cell, given: Config, directory: Path) -> Config:
    """Return the overrides of a candidate's place in W&B, given the user's. W&B takes a dot in a key for nesting."""
    swept = {f"sweep_{key.replace('.', '_')}": Sweep(key, [text]).values()[0] for key, text in cell.swept}
    tags = [tag[:_LONGEST_TAG] for tag in ("compare", cell.base, *map("=".join, cell.swept)) if tag]
    return {
        "wandb.group": given["group"] or os.environ.get("WANDB_RUN_GROUP") or directory.name,
        "wandb.job_type": given["job_type"] or "train",
        "wandb.tags": list(dict.fromkeys([*given["tags"], *escaped(tags)])),
        "wandb.config": escaped({"candidate": cell.name, "variant": cell.base or None, **swept}),
    }


def works_of(plans: Sequence[Plan], directory: Path, seeds: int) -> list[Work]:
    """Return the folder of each run, with what the run is made from."""
    return [Work(run.directory, plan.basis, run.request) for plan in plans for run in plan.runs(directory, seeds)]


def refuse_longer_runs(plans: Sequence[Plan], directory: Path, seeds: int) -> None:
    """Refuse a directory whose runs were given more training than the budget, which new runs would not get."""
    for candidate in plans:
        for run in candidate.runs(directory, seeds):
            run_dir = RunDir(str(run.directory), "compare")
            if not (run_dir.config.is_file() and run_dir.last.is_file()):
                continue
            earlier = _budget_of(read_config(run_dir.config))
            for key in ("trainer.max_epochs", "trainer.max_steps"):
                old, new = earlier.get(key), candidate.identity["budget"].get(key)
                if _as_limit(new) < _as_limit(old) and _progress(run.directory, key) > _as_limit(new):
                    raise UserError(
                        f"{run.directory} has already trained for longer than --{key} {new}. Give the earlier value, "
                        f"{old}, to go on with this comparison, or give another --run_dir."
                    )


def train(plans: Sequence[Plan], directory: Path, seeds: int, workers: int, short: bool = False) -> list[Outcome]:
    """Train each candidate with each seed. Finished runs are kept, cut ones go on, and a failed one stops no other.

    Runs that are ``short``, or all solved in closed form, share their processes.
    """
    planned = [(run, candidate.identity) for candidate in plans for run in candidate.runs(directory, seeds)]
    planned.sort(key=lambda pair: pair[0].outcome.seed)  # a comparison that is cut short then has every candidate
    jobs = [
        Job(run.title, partial(_fit, run.request), identity, run.directory / "finished.json", run.directory / "log.txt")
        for run, identity in planned
    ]
    refuse_mixed_scores(jobs)
    is_shared = short or all(candidate.basis.is_solved for candidate in plans)
    results = run_jobs(jobs, workers, per_process(plans) if is_shared else 1, gpus_each(plans))

    outcomes = []
    for (run, _), (pretrained, error) in zip(planned, results, strict=True):
        if error:
            outcomes.append(run.outcome._replace(error=error))
            continue
        history = read_history(run.directory)
        untrained = history.get(REFERENCE_EPOCH, {})
        fields = {"values": history[max(history)], "untrained": untrained, "pretrained": pretrained}
        outcomes.append(run.outcome._replace(**fields, by_image=by_image_in(last_checkpoint(run.directory))))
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


def default_workers(plans: Sequence[Plan]) -> int:
    """Return how many runs go on at once. Most of a closed-form run on a CPU can use only one core."""
    on_gpu = any(uses_cuda(candidate.identity["trainer"]["accelerator"]) for candidate in plans)
    if on_gpu or not all(candidate.basis.is_solved and candidate.processes == 1 for candidate in plans):
        return 1
    return min(available_cores(), _MOST_DEFAULT_WORKERS)


def gpus_each(plans: Sequence[Plan]) -> int:
    """Return how many GPUs a worker needs to see, or 0 if the runs name their devices by number."""
    devices = [candidate.identity["trainer"]["devices"] for candidate in plans]
    if any(isinstance(given, list) or "," in str(given) for given in devices):
        return 0
    return max(candidate.processes for candidate in plans)


def fit_to_the_end(request: Request) -> Run:
    """Train a run, and fail if its time is up first."""
    run = carry_out(request)
    if not run.details["finished"]:
        raise UserError("The run's trainer.max_time is up. The same command goes on with it.")
    return run


def _fit(request: Request) -> bool:
    """Train a run, and return whether it began with trained weights."""
    return fit_to_the_end(request).details["pretrained"]


def by_image_in(checkpoint: dict[str, Any] | None) -> dict[str, ByImage]:
    """Return what each scored image gave under each measure, as far as a run's checkpoint holds that."""
    states = {} if checkpoint is None else checkpoint["callbacks"]
    by_measure = {}
    for key, monitor in _MONITOR_OF_MEASURE.items():
        state = states.get(monitor, {})
        if state.get("counts") is not None:
            values = [state.get(name) for name in ByImage._fields]
            by_measure[key] = ByImage(*(None if value is None else torch.as_tensor(value).tolist() for value in values))
    return by_measure


def _earlier_hold_out(runs_folder: Path) -> str | None:
    """Return the rule by which the runs in a folder have held out images, so that new ones are scored on the same."""
    for path in sorted(runs_folder.glob("*/checkpoints/last.ckpt")):
        checkpoint = last_checkpoint(path.parents[1])
        if checkpoint is not None:
            return checkpoint["dclfw"]["hold_out"]
    return None


def _as_limit(setting: int | None) -> float:
    """Return a number of epochs or steps, where Lightning takes None and -1 for no limit."""
    return math.inf if setting is None or setting < 0 else setting


def _progress(run_dir: Path, key: str) -> int:
    """Return how many epochs or steps a run has taken, whichever ``key`` limits."""
    if key == "trainer.max_epochs":
        return max(read_history(run_dir), default=REFERENCE_EPOCH) + 1
    checkpoint = last_checkpoint(run_dir)
    return 0 if checkpoint is None else checkpoint["global_step"]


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


def slug(name: str) -> str:
    """Return a file name that is readable, and differs whenever the name does."""
    plain = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-.")[:_LONGEST_SLUG]
    if plain == name:
        return plain
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"
