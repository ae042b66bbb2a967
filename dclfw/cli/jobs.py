"""Many independent runs: in parallel, with progress, and resumable."""

import json
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from dclfw.checkpoint import FORMAT, check_format
from dclfw.cli import console
from dclfw.errors import UserError
from dclfw.files import read_text, write_text

Result = dict[str, Any]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(
    work: Callable[[Any], Result], jobs: Mapping[str, Any], directory: Path, workers: int
) -> dict[str, Result]:
    """``work(job)`` for each named job, which is plain data. Results are kept in ``directory`` for the next call."""
    results = {}
    for name, job in jobs.items():
        if (path := directory / f"{name}.json").is_file():
            saved = json.loads(read_text(path))
            check_format(saved.get("format"), path)
            if saved["job"] != json.loads(json.dumps(job)):
                raise UserError(f"{path} was computed with other settings. Give another --run_dir, or the same flags.")
            results[name] = saved["result"]
    pending = {name: job for name, job in jobs.items() if name not in results}
    with tqdm(desc="Runs", total=len(jobs), initial=len(results), unit="run") as progress:
        for name, result in _finished(work, pending, workers):
            write_text(directory / f"{name}.json", json.dumps({"format": FORMAT, "job": jobs[name], "result": result}))
            results[name] = result
            progress.update()
    return {name: results[name] for name in jobs}


def _finished(work: Callable[[Any], Result], jobs: Mapping[str, Any], workers: int) -> Iterator[tuple[str, Result]]:
    if min(workers, len(jobs)) <= 1:
        yield from ((name, work(job)) for name, job in jobs.items())
        return
    threads = max(1, available_cores() // workers)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (threads,))
    try:
        names = {pool.submit(_quietly, work, job): name for name, job in jobs.items()}
        yield from ((names[future], future.result()) for future in as_completed(names))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(threads: int) -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    torch.set_num_threads(threads)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _quietly(work: Callable[[Any], Result], job: Any) -> Result:
    with console.tidy():
        return work(job)
