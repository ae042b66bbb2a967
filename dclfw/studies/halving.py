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
from dclfw.features.reference_clusters import lineage_of
from dclfw.reports.comparison import Outcome, Round, candidates_of
from dclfw.reports.leads import ByImage
from dclfw.studies.basis import Basis
from dclfw.studies.candidates import Plan, PlannedRun, by_image_in, fit_to_the_end, gpus_each, per_process
from dclfw.studies.jobs import Job, run_jobs
from dclfw.studies.kept_work import last_checkpoint, refuse_mixed_scores, set_aside
from dclfw.weights.load import load_encoder

_NEVER = 10**6  # epochs between validations. A run's last step is always validated.
_GIVE_MASKS = "Give a folder with masks as --data.monitor_root"


def rounds_of(plans: Sequence[Plan]) -> list[int]:
    """Return the step at which each round ends: half a full run for the last, and half that for each before it.

    Candidates that no measure could rank are refused.
    """
    _check_measure([candidate.basis for candidate in plans])
    if any(candidate.identity["budget"] != plans[0].identity["budget"] for candidate in plans):
        raise UserError("--halving trains all candidates for the same steps, so it cannot sweep their length.")
    full_steps = _full_steps(plans[0])
    count = max(1, math.ceil(math.log2(len(plans))))
    # Each round takes at least one more step.
    return [max(number, full_steps // 2 ** (count - number + 1)) for number in range(1, count + 1)]


def halve(
    plans: Sequence[Plan], round_ends: Sequence[int], directory: Path, seeds: int, workers: int
) -> tuple[list[Outcome], list[Round]]:
    """Return each run's last outcome, and the rounds.

    The halving ends early if a run fails, because that candidate could be the best.
    """
    plans = _with_each_start_once(plans)
    set_aside(_too_far(plans, round_ends, directory, seeds), directory.parent, "it has gone past the end of a round")
    latest: dict[tuple[str, int], Outcome] = {}
    rounds: list[Round] = []
    for number, steps in enumerate(round_ends, start=1):
        log.info("Round %d of %d: %d candidates, to step %d.", number, len(round_ends), len(plans), steps)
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


def _check_measure(bases: Sequence[Basis]) -> None:
    """Refuse to drop candidates by anything but the probe, or by an agreement that is known to follow it."""
    if all(basis.has_probe for basis in bases):
        return
    reference = bases[0].reference
    if any(basis.has_probe or basis.reference != reference for basis in bases):
        raise UserError(f"--halving needs one measure for all candidates. {_GIVE_MASKS}, or one --pairs.reference.")
    if not all(basis.from_scratch for basis in bases):
        raise UserError(
            "--halving has nothing to rank by: from trained weights, no measure without masks follows mIoU. "
            f"{_GIVE_MASKS}. A dozen will do."
        )
    if reference is None:
        raise UserError(
            f"--halving has nothing to rank by. {_GIVE_MASKS}, or a reference, as in --pairs.reference "
            "facebook/dinov2-small."
        )
    lineage = lineage_of(load_encoder(reference, quiet=True).encoder.model)
    if any(lineage in basis.lineages for basis in bases):
        raise UserError(
            f"--halving has nothing to rank by: {reference} has a part in the training, so agreement with it is "
            f"circular. {_GIVE_MASKS}, or another --pairs.reference."
        )


def _too_far(plans: Sequence[Plan], round_ends: Sequence[int], directory: Path, seeds: int) -> list[Path]:
    """Return the runs that are past the end of a round without its result, as when more candidates add a round."""
    folders = []
    for candidate in plans:
        for run in candidate.runs(directory, seeds):
            missing = [steps for steps in round_ends if not _job(candidate, run, steps).kept()]
            checkpoint = last_checkpoint(run.directory) if missing else None
            if checkpoint is not None and checkpoint["global_step"] > missing[0]:
                folders.append(run.directory)
    return folders


def _full_steps(plan: Plan) -> int:
    """Return the length of a full run."""
    experiment = Experiment(plan.request)
    config = experiment.config
    data = experiment.make(experiment.checked["data"], LightningDataModule)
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
            runs.append(run)
            jobs.append(_job(candidate, run, steps))
    refuse_mixed_scores(jobs)

    outcomes = []
    for run, (fields, error) in zip(runs, run_jobs(jobs, workers, per_process(plans), gpus_each(plans)), strict=True):
        if error:
            outcomes.append(run.outcome._replace(error=error))
            continue
        by_image = {key: ByImage(*lists) for key, lists in fields.get("by_image", {}).items()}
        outcomes.append(run.outcome._replace(**{**fields, "by_image": by_image}))
    return outcomes


def _job(candidate: Plan, run: PlannedRun, steps: int) -> Job:
    work = partial(_fit, run.request, steps)
    return Job(run.title, work, candidate.identity, run.directory / f"step{steps}.json", run.directory / "log.txt")


def _fit(request: Request, steps: int) -> dict[str, Any]:
    """Train a run up to ``steps``, and return the fields of its ``Outcome``."""
    run = fit_to_the_end(request.plus({"trainer.max_steps": steps, "trainer.check_val_every_n_epoch": _NEVER}))
    return {
        "values": run.history[max(run.history)],
        "untrained": run.history.get(REFERENCE_EPOCH, {}),
        "pretrained": run.details["pretrained"],
        "by_image": by_image_in(last_checkpoint(run.directory)),
    }
