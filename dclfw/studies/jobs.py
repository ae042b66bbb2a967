"""The one runner of many jobs: each in a process apart, in parallel, with progress, and resumable."""

import itertools
import json
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import torch

from dclfw.base.distributed import available_cores
from dclfw.base.errors import UserError, log
from dclfw.base.files import read_text, write_text
from dclfw.engine.processes.apart import ProcessFailedError, call_apart
from dclfw.engine.run_dir import is_main_process
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT
from dclfw.studies.progress import progress


class Job(NamedTuple):
    """One piece of a study, whose result is kept in a file."""

    name: str
    work: Callable[[], Any]
    """Computes the result, which is plain data."""
    settings: Any
    """Plain data that tells whether a kept result is this job's."""
    result_path: Path
    log_path: Path

    def kept(self) -> dict[str, Any]:
        """Return the record, with its ``result``, of an earlier job with the same settings. Otherwise return {}."""
        if not self.result_path.is_file():
            return {}
        saved = migrate.job(json.loads(read_text(self.result_path)), self.result_path)
        as_saved = json.loads(json.dumps(self.settings))  # in which tuples have become lists
        return saved if saved.get("job") == as_saved else {}


def run_jobs(
    jobs: Sequence[Job], workers: int, per_process: int = 1, gpus_each: int = 1
) -> list[tuple[Any, str | None]]:
    """Run the jobs that have no kept result. Return each job's result, and its error if it failed.

    A failed job stops no other.

    Args:
        jobs: The jobs, in the order to start them in.
        workers: How many processes run at once.
        per_process: The most jobs that share a process and the first one's log, to save the time of starting one.
        gpus_each: How many of the GPUs each of several workers gets. With 0, each sees all.
    """
    pending = [job for job in jobs if not job.kept()]
    batch_count = workers * math.ceil(len(pending) / (workers * per_process))  # so that all workers end together
    batch_size = math.ceil(len(pending) / batch_count) if pending else 1
    batches = [pending[first : first + batch_size] for first in range(0, len(pending), batch_size)]
    threads = max(1, available_cores() // workers) if workers > 1 else None
    errors: dict[str, str] = {}
    stopped = threading.Event()
    free_gpus: SimpleQueue[list[str]] = SimpleQueue()
    for gpus in gpu_shares(workers, gpus_each):
        free_gpus.put(gpus)

    def run_batch(batch: list[Job]) -> None:
        gpus = free_gpus.get()
        try:
            while batch and not stopped.is_set():
                batch = batch[_run_until_failure(batch, threads, gpus, errors) :]
        finally:
            free_gpus.put(gpus)

    def seconds_of(job: Job) -> float | None:
        kept = job.kept()
        return kept.get("seconds", math.nan) if kept or job.name in errors else None

    with progress(jobs, seconds_of, workers), ThreadPoolExecutor(workers) as pool:
        try:
            if workers > 1:
                list(pool.map(run_batch, batches))
            else:  # in this thread, which alone can pass signals on
                for batch in batches:
                    run_batch(batch)
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return [(job.kept().get("result"), errors.get(job.name)) for job in jobs]


def gpu_shares(workers: int, each: int) -> list[list[str]]:
    """Deal out the visible GPUs in turn, so many to each worker. A worker that gets none sees all."""
    count = torch.cuda.device_count()
    if workers == 1 or not 0 < each < count:
        return [[] for _ in range(workers)]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = itertools.cycle((listed.split(",") if listed else list(map(str, range(count))))[:count])
    return [list(itertools.islice(names, each)) for _ in range(workers)]


def _run_until_failure(batch: list[Job], threads: int | None, gpus: list[str], errors: dict[str, str]) -> int:
    """Run jobs in one new process, and return how many have ended. A failed one ends it, and is put in ``errors``."""
    batch[0].log_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        call_apart(partial(_work_through, batch), batch[0].log_path, threads, gpus)
    except (UserError, ProcessFailedError) as error:
        for place, job in enumerate(batch):
            if not job.kept():
                log.warning("%s failed: %s", job.name, error)
                errors[job.name] = str(error)
                return place + 1
        log.warning("A process failed after its last job: %s", error)
    return len(batch)


def _work_through(jobs: Sequence[Job]) -> None:
    for name in ("WANDB_RUN_ID", "WANDB_NAME", "WANDB_SWEEP_ID"):  # they would make one W&B run of all jobs
        os.environ.pop(name, None)
    for job in jobs:
        began = time.monotonic()
        result = job.work()
        if is_main_process():
            record = {"format": FORMAT, "job": job.settings, "result": result, "seconds": time.monotonic() - began}
            write_text(job.result_path, json.dumps(record))
