"""``evaluate`` on the directory of a comparison."""

import dataclasses
import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError, log
from dclfw.config.request import Request
from dclfw.data.layouts.base import Benchmark
from dclfw.engine.afterwards import as_before, setting_of
from dclfw.engine.input_files import contents_of_images
from dclfw.engine.results import Comparison, Evaluation
from dclfw.engine.run_dir import RunDir
from dclfw.evaluation.settings import Settings
from dclfw.options.commands import EvaluateOptions
from dclfw.reports.comparison import EVALUATED
from dclfw.storage.cache import digest
from dclfw.studies.comparison import publish
from dclfw.studies.evaluations import Column, refuse_changed_runs
from dclfw.studies.jobs import run_jobs
from dclfw.studies.saved_comparison import SavedComparison

_SCORED_PER_PROCESS = 20


def score_key(settings: Settings, is_teacher: bool, run: Path) -> str:
    """Return the key of an evaluation's score among those of a run, such as ``evaluate/linear_miou_12_labels``."""
    protocol = settings.knn.protocol if settings.task == "knn" else None
    words = [protocol or settings.task, "box_ap" if settings.task == "detection" else "miou"]
    if settings.labels is not None:
        words.append(f"{settings.labels}_labels")
    if is_teacher:
        words.append("of_teacher")
    root = Path(settings.data.root or "").expanduser().resolve()
    if root.name != Path(setting_of(run, "data.root") or "").expanduser().resolve().name:
        words.append("on_" + re.sub(r"\W", "_", root.name, flags=re.ASCII))
    return EVALUATED + "_".join(words)


def evaluate_comparison(
    directory: Path,
    evaluate: Callable[..., Any],
    request: Request,
    options: EvaluateOptions,
    settings: Settings,
    benchmark: Benchmark,
    processes: int,
) -> Comparison:
    """Score the last weights of every run, and their starts, and write the comparison's results again.

    Args:
        directory: The comparison's.
        evaluate: Evaluates one MODEL by a request.
        request: Its configs and overrides, without the ``options``.
        options: What was given besides those.
        settings: What the request comes to.
        benchmark: The images.
        processes: How many one evaluation takes by those settings.
    """
    if options.run_dir is not None or options.arch is not None:
        raise UserError("A comparison keeps its evaluations in its own directory. Leave out --run_dir and --arch.")
    flags = [f"--config={name}" for name in request.configs] + [f"--{key}={own}" for key, own in request.overrides]
    flags += [f"--checkpoint={options.checkpoint}"] * (options.checkpoint != "auto") + ["--teacher"] * options.teacher
    if (settings.labels or 0) > len(benchmark.train):
        raise UserError(f"--labels is {settings.labels}, but there are only {len(benchmark.train)} labelled images.")
    if options.workers > 1 and "trainer.devices" not in dict(request.overrides):
        request, processes = request.plus({"trainer.devices": 1}), 1
    weights = {"checkpoint": "last" if options.checkpoint == "auto" else options.checkpoint, "teacher": options.teacher}
    record = {
        "settings": {**_of_the_result(settings), **weights},
        "flags": shlex.join(flags),
        "images": _digest_of(benchmark),
    }
    with RunDir(str(directory), "").owned():
        saved = SavedComparison.read(directory)
        refuse_changed_runs(directory, saved.outcomes)
        key = score_key(settings, options.teacher, directory / saved.outcomes[0].folder)
        column = Column.begin(directory, key, record)
        of_run, of_start = (partial(_score, evaluate, own) for own in (request.plus(weights), request))
        jobs = column.jobs(saved.outcomes, of_run, of_start)
        log.info("Scoring %d runs and starts as %s.", len(jobs), column.key)
        new = [job.name for job in jobs if not job.kept()]
        results = run_jobs(jobs, options.workers, _SCORED_PER_PROCESS if processes == 1 else 1, processes)
        errors = {job.name: error for job, (_, error) in zip(jobs, results, strict=True) if error}
        failed = [f"{name} could not be scored: {error}" for name, error in errors.items()]
        if not any(column.key in column.added_to(run).values for run in saved.outcomes):
            column.give_up()
            raise UserError(f"No run of {directory} has got a score. {failed[-1] if failed else 'All have failed.'}")
        column.tell_wandb(saved.outcomes, new)
        return publish(directory, saved._replace(wandb={**saved.wandb, **as_before(directory)}), column.key, failed)


def _score(evaluate: Callable[..., Any], request: Request, model: str, folder: Path) -> Evaluation:
    return evaluate(model, request.plus({"run_dir": folder}))


def _of_the_result(settings: Settings) -> dict[str, Any]:
    """Return the settings without those that only decide how long an evaluation takes."""
    found = dataclasses.asdict(settings)
    found["trainer"] = {name: found["trainer"][name] for name in ("precision", "max_steps")}
    found["data"] |= {"root": str(Path(settings.data.root or "").expanduser().resolve()), "num_workers": None}
    return found


def _digest_of(benchmark: Benchmark) -> str:
    """Return a text that changes when an image or a mask does."""
    records = contents_of_images("train", benchmark.train) | contents_of_images("scored", benchmark.scored)
    return digest(str(record if isinstance(record, str | None) else record.tolist()) for record in records.values())
