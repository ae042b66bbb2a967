"""Training several candidates with one budget and the same seeds, each run in a process of its own."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from jsonargparse import Namespace
from tqdm import tqdm

from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.callbacks.csv_logger import read_metrics
from dclfw.cli.config import load_config
from dclfw.cli.experiment import Experiment, user_mistakes
from dclfw.cli.flags import Flags
from dclfw.cli.jobs import available_cores
from dclfw.cli.merge import Config
from dclfw.cli.studies.findings import Findings
from dclfw.component import from_spec
from dclfw.errors import log
from dclfw.files import read_text, write_text
from dclfw.reports.comparison import Outcome
from dclfw.reports.comparison_report import write_comparison

_BUDGET = ("trainer.max_epochs", "trainer.max_steps", "data.epoch_size")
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


class _Job(NamedTuple):
    outcome: Outcome
    args: list[str]
    directory: Path
    settings: str
    """Resolved, so that an edited config is noticed."""


def compare(candidates: Mapping[str, Flags], seeds: int, directory: Path, workers: int) -> Findings:
    """Train each candidate with each seed. Finished runs are kept, cut ones go on, and a failed one stops no other."""
    jobs, budget = [], None
    for name, flags in candidates.items():
        settings = _checked_settings(flags)  # all of them before any run, so that a typing error costs no training
        budget = budget or _budget_of(settings)
        model, first_seed = settings["model"], int(settings["seed_everything"])
        scale = json.dumps([model["class_path"], *(model["init_args"].get(key) for key in _LOSS_SCALE)])
        shared = {**budget, "wandb.group": settings["wandb"]["group"] or directory.name}
        identity = json.dumps({**settings, "wandb": None, "plugins": None, "budget": budget})
        for seed in range(first_seed, first_seed + seeds):
            own = directory / f"{_slug(name)}-seed{seed}"
            args = flags.plus({**shared, "seed_everything": seed, "run_dir": str(own).replace("${", r"\${")}).as_args()
            jobs.append(_Job(Outcome(name, seed, scale, _is_aligned(model)), args, own, identity))
    _check_plugins(settings["plugins"], directory / "plugins.json")
    jobs.sort(key=lambda job: job.outcome.seed)  # a comparison that is cut short then has every candidate
    with ThreadPoolExecutor(workers) as pool:
        try:
            outcomes = list(tqdm(pool.map(lambda job: _run(job, workers), jobs), "Runs", len(jobs), unit="run"))
        finally:
            pool.shutdown(cancel_futures=True)
    tables, data = write_comparison(directory, outcomes)
    files = [directory / "results.csv", directory / "report.html"]
    return Findings(tables, data, files, [*data["notes"], data["recommendation"]], any(run.error for run in outcomes))


def launch(args: Sequence[str], log_path: Path, workers: int) -> int:
    """``dclfw fit`` in a new process. Its output goes to a file and, if it runs alone, to standard error too."""
    threads = {"OMP_NUM_THREADS": str(max(1, available_cores() // workers))} if workers > 1 else {}
    command = [sys.executable, "-m", "dclfw", "fit", *args]
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with log_path.open("wb") as file, subprocess.Popen(command, env={**threads, **os.environ}, **pipes) as process:
        assert process.stdout is not None
        while chunk := process.stdout.read1():  # type: ignore[attr-defined]
            file.write(chunk)
            file.flush()
            if workers == 1:
                sys.stderr.write(chunk.decode(errors="replace"))
    return process.returncode


def _run(job: _Job, workers: int) -> Outcome:
    finished, log_path = job.directory / "finished.json", job.directory / "log.txt"
    if not (finished.is_file() and read_text(finished) == job.settings):
        job.directory.mkdir(parents=True, exist_ok=True)
        if status := launch(job.args, log_path, workers):
            output = log_path.read_text(errors="replace").strip()
            _, found, message = output.rpartition("dclfw: error: ")
            error = message if found else f"status {status}: {output.splitlines()[-1] if output else 'no output'}"
            log.warning("%s, seed %s, failed: %s", job.outcome.name, job.outcome.seed, error)
            return job.outcome._replace(error=error)
        write_text(finished, job.settings)
    history = read_metrics(job.directory / "metrics.csv")
    return job.outcome._replace(values=history[max(history)], untrained=history.get(REFERENCE_EPOCH, {}))


def _checked_settings(flags: Flags) -> Config:
    experiment = Experiment(load_config(flags))
    with user_mistakes():
        data = experiment.parser.instantiate(Namespace(data=experiment.config["data"]))["data"]
    if hasattr(data, "check"):
        data.check()
    return experiment.resolved()


def _check_plugins(plugins: Sequence[str], record: Path) -> None:
    """An edited file may only have gained a class, so it is no error, but its finished runs may be out of date."""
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


def _is_aligned(model: Config) -> bool:
    strategy = model["init_args"]["strategy"]
    with user_mistakes():
        return strategy is None or from_spec(strategy).aligned


def _slug(name: str) -> str:
    """A file name that is readable, and differs whenever the name does."""
    plain = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-.")[:60]
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"
