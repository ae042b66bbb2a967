"""Successive halving: train all candidates briefly, drop the worse half, and go on with the rest."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lightning import LightningDataModule

from dclfw.base.errors import UserError, log
from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.data.contract import DenseData
from dclfw.reports.comparison import Outcome, Round, candidates_of
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.studies.candidates import Plan, fit_to_the_end, per_process
from dclfw.studies.jobs import Job, run_jobs

_NEVER = 10**6  # epochs between validations. A run's last step is always validated.


def halve(plans: Sequence[Plan], directory: Path, seeds: int, workers: int) -> tuple[list[Outcome], list[Round]]:
    """Return each run's last outcome, and the rounds. The last round is half a full run, and each before it half that.

    The halving ends early if a run fails, because that candidate could be the best.
    """
    full_steps = _full_steps(plans[0])
    round_count = max(1, math.ceil(math.log2(len(plans))))
    plans = _with_each_start_once(plans)
    latest: dict[tuple[str, int], Outcome] = {}
    rounds: list[Round] = []
    for number in range(1, round_count + 1):
        halvings = round_count - number + 1
        steps = max(number, full_steps // 2**halvings)  # each round takes at least one more step
        log.info("Round %d of %d: %d candidates, to step %d of %d.", number, round_count, len(plans), steps, full_steps)
        outcomes = _round(plans, directory, seeds, workers, steps)
        latest.update({(run.name, run.seed): run for run in outcomes})
        rounds.append(Round(steps, candidates_of(outcomes)))

        best_first = list(rounds[-1].scores())
        better_half = best_first[: math.ceil(len(plans) / 2)]
        if not better_half or any(run.error for run in outcomes):
            break
        plans = [candidate for candidate in plans if candidate.outcome.name in better_half]
    return list(latest.values()), rounds


def _with_each_start_once(plans: Sequence[Plan]) -> list[Plan]:
    """Return plans in which a network is measured before training only by the first candidate that starts from it."""
    measured_starts = []
    changed = []
    for candidate in plans:
        start = (candidate.identity["init_from"], candidate.identity["model"]["init_args"].get("encoder"))
        if start in measured_starts:
            changed.append(candidate._replace(request=candidate.request.plus({"trainer.num_sanity_val_steps": 0})))
        else:
            measured_starts.append(start)
            changed.append(candidate)
    return changed


def _full_steps(plan: Plan) -> int:
    """Return the length of a full run. Refuse a run whose candidates could not be ranked."""
    experiment = Experiment(plan.request)
    config = experiment.config
    data = experiment.make(experiment.checked["data"], LightningDataModule)
    has_probe = config["probe.every_n_epochs"] and isinstance(data, DenseData) and data.probe_batches()
    if not (has_probe or config["pairs.reference"]):
        raise UserError(
            "--halving has nothing to rank by. Give a folder with masks as --data.monitor_root, or a reference, as in "
            "--pairs.reference facebook/dinov2-small."
        )
    limits = []
    if config["trainer.max_steps"] > 0:
        limits.append(config["trainer.max_steps"])
    if (config["trainer.max_epochs"] or 0) > 0:
        batches = max(1, len(data.train_dataloader()) // plan.processes)
        steps_per_epoch = math.ceil(batches / config["trainer.accumulate_grad_batches"])
        limits.append(config["trainer.max_epochs"] * steps_per_epoch)
    if not limits:
        raise UserError("--halving needs the length of a full run. Set --trainer.max_epochs or --trainer.max_steps.")
    return min(limits)


def _round(plans: Sequence[Plan], directory: Path, seeds: int, workers: int, steps: int) -> list[Outcome]:
    """Train every candidate's runs up to ``steps``, and return their outcomes."""
    runs = []
    jobs = []
    for candidate in plans:
        for run in candidate.runs(directory, seeds):
            work = partial(_fit, run.request, steps)
            result_path = run.directory / f"step{steps}.json"
            runs.append(run)
            jobs.append(Job(run.title, work, candidate.identity, result_path, run.directory / "log.txt"))

    outcomes = []
    for run, (fields, error) in zip(runs, run_jobs(jobs, workers, per_process(plans)), strict=True):
        outcomes.append(run.outcome._replace(error=error) if error else run.outcome._replace(**fields))
    return outcomes


def _fit(request: Request, steps: int) -> dict[str, Any]:
    """Train a run up to ``steps``, and return the fields of its ``Outcome``."""
    run = fit_to_the_end(request.plus({"trainer.max_steps": steps, "trainer.check_val_every_n_epoch": _NEVER}))
    taken = read_checkpoint(run.directory / "checkpoints" / "last.ckpt")["global_step"]
    if taken > steps:
        raise UserError(f"The run has already taken {taken} steps, and this round has {steps}. Give another --run_dir.")
    return {
        "values": run.history[max(run.history)],
        "untrained": run.history.get(REFERENCE_EPOCH, {}),
        "pretrained": run.details["pretrained"],
    }
