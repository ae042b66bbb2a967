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
from dclfw.reports import comparison
from dclfw.reports.comparison import Outcome, Round
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.studies.candidates import Plan, fit_to_the_end, per_process
from dclfw.studies.jobs import Job, run_jobs

_NEVER = 10**6  # epochs between validations. A run's last step is always validated.


def halve(plans: Sequence[Plan], directory: Path, seeds: int, workers: int) -> tuple[list[Outcome], list[Round]]:
    """Return each run's last outcome, and the rounds. The last round is half a full run, and each before it half that.

    It ends early if a run fails, because that candidate could be the best.
    """
    full, count = _steps_of(plans[0]), max(1, math.ceil(math.log2(len(plans))))
    plans = _with_each_start_once(plans)
    latest: dict[tuple[str, int], Outcome] = {}
    rounds: list[Round] = []
    for number in range(count):
        steps = max(number + 1, full >> (count - number))
        log.info("Round %d of %d: %d candidates, to step %d of %d.", number + 1, count, len(plans), steps, full)
        outcomes = _round(plans, directory / "halving", seeds, workers, steps)
        latest |= {(run.name, run.seed): run for run in outcomes}
        rounds.append(Round(steps, comparison.candidates_of(outcomes)))
        better = list(rounds[-1].scores())[: math.ceil(len(plans) / 2)]
        if not better or any(run.error for run in outcomes):
            break
        plans = [each for each in plans if each.outcome.name in better]
    return list(latest.values()), rounds


def _with_each_start_once(plans: Sequence[Plan]) -> list[Plan]:
    """Measure the network before training only for the first of the candidates that share it."""
    starts = [(each.identity["init_from"], each.identity["model"]["init_args"].get("encoder")) for each in plans]
    skipping = {"trainer.num_sanity_val_steps": 0}
    return [
        each._replace(request=each.request.plus(skipping)) if start in starts[:place] else each
        for place, (each, start) in enumerate(zip(plans, starts, strict=True))
    ]


def _steps_of(plan: Plan) -> int:
    """Return the length of a full run. Refuse one whose candidates could not be ranked."""
    experiment = Experiment(plan.request)
    config, data = experiment.config, experiment.make(experiment.checked["data"], LightningDataModule)
    has_probe = config["probe.every_n_epochs"] and isinstance(data, DenseData) and data.probe_batches()
    if not (has_probe or config["pairs.reference"]):
        raise UserError(
            "--halving has nothing to rank by. Give a folder with masks as --data.monitor_root, or a reference, as in "
            "--pairs.reference facebook/dinov2-small."
        )
    lengths = [config["trainer.max_steps"]] * (config["trainer.max_steps"] > 0)
    if (config["trainer.max_epochs"] or 0) > 0:
        batches = max(1, len(data.train_dataloader()) // plan.processes)
        lengths.append(config["trainer.max_epochs"] * math.ceil(batches / config["trainer.accumulate_grad_batches"]))
    if not lengths:
        raise UserError("--halving needs the length of a full run. Set --trainer.max_epochs or --trainer.max_steps.")
    return min(lengths)


def _round(plans: Sequence[Plan], directory: Path, seeds: int, workers: int, steps: int) -> list[Outcome]:
    planned = []
    for each in plans:
        for outcome, request, own in each.runs(directory, seeds):
            work, name = partial(_fit, request, steps), f"{outcome.name}, seed {outcome.seed},"
            planned.append((outcome, Job(name, work, each.identity, own / f"step{steps}.json", own / "log.txt")))
    results = run_jobs([run for _, run in planned], workers, per_process(plans))
    return [
        outcome._replace(error=error) if error else outcome._replace(**result)
        for (outcome, _), (result, error) in zip(planned, results, strict=True)
    ]


def _fit(request: Request, steps: int) -> dict[str, Any]:
    run = fit_to_the_end(request.plus({"trainer.max_steps": steps, "trainer.check_val_every_n_epoch": _NEVER}))
    last = run.directory / "checkpoints" / "last.ckpt"
    if (done := read_checkpoint(last)["global_step"]) > steps:
        raise UserError(f"It has already taken {done} steps, and this round has {steps}. Give another --run_dir.")
    rows = {"values": run.history[max(run.history)], "untrained": run.history.get(REFERENCE_EPOCH, {})}
    return {**rows, "pretrained": run.details["pretrained"]}
