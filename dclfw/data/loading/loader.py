"""The DataLoader, and how its worker processes start and stop."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from dclfw.data.loading.order import BatchRequest

T = TypeVar("T")


def loader(
    batches: Dataset[T], order: Iterable[BatchRequest], workers: int, persistent: bool = False, pinned: bool = False
) -> DataLoader[T]:
    """Return a loader that gives the batch for each request, in order."""
    options: dict[str, Any] = {}
    if workers:
        options["persistent_workers"] = persistent
        options["worker_init_fn"] = _start_worker
        if sys.platform == "linux":
            # Forked workers inherit plugins that were loaded from a file, which new interpreters could not import.
            options["multiprocessing_context"] = "fork"
    return DataLoader(
        batches,
        batch_size=None,
        sampler=order,
        num_workers=workers,
        pin_memory=pinned,
        generator=torch.Generator(),  # or else starting a loader would advance the global generator
        **options,
    )


def _start_worker(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the workers too, and the run has yet to save
    if sys.platform == "linux":
        gc.freeze()  # a collection would write to every inherited object, and so copy the parent's pages
        _stop_only_for_the_parent()


def _stop_only_for_the_parent() -> None:
    """Make this worker ignore SIGTERM, unless its parent sent it.

    A scheduler sends SIGTERM to every process of a job. Workers must outlive it, so that the run can save.
    """

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait, daemon=True).start()
