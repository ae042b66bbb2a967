"""Telling the user how many of a study's runs are left, and about how long they take."""

import math
import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from dclfw.base.errors import log

T = TypeVar("T")
_LOOK_SECONDS = 1.0


@contextmanager
def progress(jobs: Sequence[T], seconds_of: Callable[[T], float | None], workers: int) -> Iterator[None]:
    """Show a bar while other processes do the jobs, and estimate their time as soon as one has ended.

    Args:
        jobs: All jobs, also those that an earlier call has done.
        seconds_of: Gives a job's time, NaN if that is not known, or None if the job has not ended.
        workers: How many jobs run at once.
    """
    left = list(jobs)
    times: list[float] = []

    def look() -> None:
        nonlocal left
        found = [(job, seconds_of(job)) for job in left]
        left = [job for job, seconds in found if seconds is None]
        had_times = bool(times)
        times.extend(seconds for _, seconds in found if seconds is not None and not math.isnan(seconds))
        if left and times and not had_times:
            seconds = statistics.fmean(times) * math.ceil(len(left) / workers)
            log.info("The %d run(s) that are left take about %s.", len(left), _duration(seconds))

    look()
    if left and not times:
        log.info("%d run(s) are to do. Their time is estimated when the first has ended.", len(left))
    ended = threading.Event()
    with tqdm(desc="Runs", total=len(jobs), initial=len(jobs) - len(left), unit="run") as bar:

        def follow() -> None:
            is_last_look = False
            while not is_last_look:
                is_last_look = ended.wait(_LOOK_SECONDS)
                look()
                if done := len(jobs) - len(left) - bar.n:
                    bar.update(done)

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
