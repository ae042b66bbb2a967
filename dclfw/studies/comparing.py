"""Training several candidates with one budget and the same seeds, each run in a process of its own."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lightning import LightningDataModule

from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.callbacks.csv_logger import read_metrics
from dclfw.component import Component
from dclfw.config import live
from dclfw.config.experiment import Experiment
from dclfw.config.loading import leaves_hold_out_open
from dclfw.config.merge import Config, as_list
from dclfw.config.recipes import recipes
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.errors import UserError, log
from dclfw.files import read_text, write_text
from dclfw.reports.comparison import Outcome
from dclfw.reports.comparison_report import write_comparison
from dclfw.reports.values import defined
from dclfw.runs.fitting import carry_out
from dclfw.runs.results import Comparison
from dclfw.runs.run_dir import RunDir
from dclfw.runs.scope import job
from dclfw.studies.jobs import Job, run_jobs
from dclfw.studies.reproducing import findings

_BUDGET = ("trainer.max_epochs", "trainer.max_steps", "data.epoch_size")
_OF_THE_LOSS = ("negatives", "mu", "normalize", "exclude_positives", "temperature", "queue_size")
_LOSS_SCALE = ("loss", *_OF_THE_LOSS, "weight", "terms")


@job()
def compare(
    config: Configs = (),
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    *,
    strategies: Sequence[Any] | None = None,
    methods: Sequence[str] | None = None,
    seeds: int | None = None,
    workers: int | None = None,
) -> Comparison:
    """Train several ``strategies``, as text or live, or several ``methods``, and say which to use.

    Each gets ``seeds`` runs (3), of which ``workers`` (1) run at once. The same call on the same ``run_dir`` resumes.
    """
    request = Request.of(
        config, overrides, run_dir=run_dir, strategies=strategies, methods=methods, seeds=seeds, workers=workers
    )
    strategies, methods = as_list(request.take("strategies", Any)), as_list(request.take("methods", Any))
    names = [each if isinstance(each, str) else _as_call(each) for each in (*strategies, *methods)]
    if bool(strategies) == bool(methods):
        raise UserError('Give either --strategies, such as Identity "Neighborhood(size=3)", or --methods.')
    if len(set(names)) < len(names):
        raise UserError(f"{max(names, key=names.count)} is listed twice. Use --seeds for repeats.")
    counts = request.take_count("seeds", 3), request.take_count("workers", 1)
    directory = RunDir(request.take("run_dir", str), "compare", (names, request.configs, str(request.overrides)))
    candidates = {name: request.plus({"model.strategy": each}) for name, each in zip(names, strategies, strict=False)}
    for name in methods:
        recipe = f"methods/{name}" if f"methods/{name}" in recipes() else name
        candidates[name] = request._replace(configs=[recipe, *request.configs])
    with directory.owned():
        return compare_candidates(candidates, directory.path, *counts)


def compare_candidates(candidates: Mapping[str, Request], directory: Path, seeds: int, workers: int) -> Comparison:
    """Train each candidate with each seed. Finished runs are kept, cut ones go on, and a failed one stops no other."""
    planned, budget = [], None
    for name, request in candidates.items():
        experiment = Experiment(request)  # all of them before any run, so that a typing error costs no training
        if hasattr(data := experiment.make(experiment.checked["data"], LightningDataModule), "check"):
            data.check()
        settings = experiment.resolved()
        budget = budget or _budget_of(settings)
        model, first_seed, aligned = settings["model"], int(settings["seed_everything"]), experiment.strategy().aligned
        scale = json.dumps([model["class_path"], *(model["init_args"].get(key) for key in _LOSS_SCALE)])
        settable = [section for section in ("trainer", "data") if isinstance(experiment.checked[section], dict)]
        shared = {key: value for key, value in budget.items() if key.partition(".")[0] in settable}
        shared["wandb.group"] = settings["wandb"]["group"] or os.environ.get("WANDB_RUN_GROUP") or directory.name
        identity = {**settings, "wandb": None, "plugins": None, "budget": budget}
        if leaves_hold_out_open(experiment.checked):
            del settings["data"]["init_args"]["hold_out"]  # each run keeps the rule that it began with
        for seed in range(first_seed, first_seed + seeds):
            own = directory / f"{_slug(name)}-seed{seed}"
            work = partial(_fit, request.plus({**shared, "seed_everything": seed, "run_dir": own}))
            run = Job(f"{name}, seed {seed},", work, identity, own / "finished.json", own / "log.txt")
            planned.append((Outcome(name, seed, scale, aligned), run))
    _check_plugins(settings["plugins"], directory / "plugins.json")
    planned.sort(key=lambda pair: pair[0].seed)  # a comparison that is cut short then has every candidate
    results = run_jobs([run for _, run in planned], workers)
    outcomes = [_finished(*plan, *result) for plan, result in zip(planned, results, strict=True)]
    tables, data = write_comparison(directory, outcomes)
    files = [directory / "results.csv", directory / "report.html"]
    found = findings(tables, data, files, [*data["notes"], data["recommendation"]])
    means = {row["strategy"]: defined({key: row[key]["mean"] for key in row if "/" in key}) for row in data["rows"]}
    failures = [f"{run.name}, seed {run.seed}: {run.error}" for run in outcomes if run.error]
    return Comparison(directory, means, found.details, found.summary, data["winner"], data["recommendation"], failures)


def _fit(request: Request) -> bool:
    details = carry_out(request).details
    if not details["finished"]:
        raise UserError("Its trainer.max_time is up. The same command goes on with it.")
    return details["pretrained"]


def _finished(outcome: Outcome, run: Job, pretrained: bool, error: str | None) -> Outcome:
    if error:
        return outcome._replace(error=error)
    rows = read_metrics(run.log_path.with_name("metrics.csv"))
    return outcome._replace(values=rows[max(rows)], untrained=rows.get(REFERENCE_EPOCH, {}), pretrained=pretrained)


def _as_call(strategy: Any) -> str:
    """Name a live strategy by the call that made it."""
    if not isinstance(strategy, Component):
        return str(live.record(wrapped) if isinstance(wrapped := live.wrapped(strategy), live.Live) else wrapped)
    shown = [f"{key}={_as_call(value)}" for key, value in strategy.arguments().items()]
    return type(strategy).__name__ + (f"({', '.join(shown)})" if shown else "")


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
