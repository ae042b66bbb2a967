"""Timing two things in turns, and measuring memory."""

import importlib
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.profiler import ProfilerActivity, profile

from dclfw import UserError
from dclfw.base.devices import device_of

DEVICE = device_of()
Row = dict[str, Any]


class Setting(NamedTuple):
    images: Path
    """A folder of photographs."""
    scratch: Path
    quick: bool
    """Whether the work is shrunk to a size that only shows that the benchmark runs."""

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Callable[[], object], clock: Callable[[], float] = now) -> float:
    start = clock()
    work()
    return clock() - start


def race(
    ours: Callable[[], object], baseline: Callable[[], object], rounds: int, clock: Callable[[], float] = now
) -> Row:
    """Both in turns. Run each once before, to warm it up and to compare results."""
    return compared([(timed(ours, clock), timed(baseline, clock)) for _ in range(rounds)])


def compared(rounds: list[tuple[float, float]]) -> Row:
    """From each round's seconds, ours first. ``ratio`` is the median of the baseline's time over ours."""
    ratios = [baseline / ours for ours, baseline in rounds]
    ours, baseline = map(statistics.median, zip(*rounds, strict=True))
    spread = {"lowest_ratio": min(ratios), "highest_ratio": max(ratios)}
    return {"ratio": statistics.median(ratios), **spread, "seconds": ours, "baseline_seconds": baseline}


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most that torch holds during ``work``, beyond what it held before."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return float(np.cumsum([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).max()) / 1e6


def agree(ours: Any, baseline: Any, tolerance: float = 1e-4) -> bool:
    """Whether each of our tensors is within a share of the largest value of the baseline's."""
    pairs = zip(ours, baseline, strict=True)
    return all(bool((own - other).abs().max() <= tolerance * other.abs().max()) for own, other in pairs)


def peer(module: str) -> Any:
    os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or else importing lightly would call home
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f'This benchmark needs {module.partition(".")[0]}. Run: pip install ".[bench]"') from error


def generated_images(folder: Path, count: int) -> Path:
    """Smooth noise at ImageNet's usual size, for when there are no photographs."""
    folder.mkdir()
    generator = torch.Generator().manual_seed(0)
    for index in range(count):
        layers = [torch.rand(1, 3, side, side, generator=generator) for side in (4, 16, 64, 256)]
        pixels = torch.cat([F.interpolate(layer, (375, 500), mode="bilinear") for layer in layers]).mean(dim=0)
        Image.fromarray((255 * pixels).byte().permute(1, 2, 0).numpy()).save(folder / f"{index}.jpg", quality=92)
    return folder
