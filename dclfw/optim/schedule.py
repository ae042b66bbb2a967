"""Values that change over a run. Each is a pure function of the step, so resuming needs no state."""

import math
from collections.abc import Callable
from typing import Any

import torch

from dclfw.base.errors import check_range
from dclfw.core.component import Component

OWN_RATE = "peak_lr"
"""The key under which a parameter group holds a peak learning rate of its own."""


def cosine(start: float, end: float, progress: float) -> float:
    """Return the value on half a cosine wave, from ``start`` at progress 0 to ``end`` at progress 1."""
    return end + (start - end) * (1 + math.cos(math.pi * min(progress, 1))) / 2


class Schedule(Component):
    """Linear warm-up of the learning rate, then cosine decay.

    Args:
        warmup_epochs: The warm-up's length. It is clamped to the run's.
        start_factor: The first step's share of the peak learning rate.
        final_lr: Where the decay ends.
    """

    def __init__(self, warmup_epochs: float = 0.0, start_factor: float = 0.01, final_lr: float = 0.0) -> None:
        check_range("warmup_epochs", warmup_epochs)
        check_range("start_factor", start_factor, 0, 1)
        check_range("final_lr", final_lr)
        self.warmup_epochs = warmup_epochs
        self.start_factor = start_factor
        self.final_lr = final_lr

    def scheduler_config(self, optimizer: torch.optim.Optimizer, factor: Callable[[], float]) -> dict[str, Any] | None:
        """Return Lightning's description of a torch scheduler, if there is one. ``factor()`` scales the peak rates."""
        return None

    def set_own_rates(
        self, optimizer: torch.optim.Optimizer, factor: float, step: int, total_steps: int, steps_per_epoch: float
    ) -> None:
        """Set the rate at ``step`` of each group that has a peak of its own. ``factor`` scales the peaks."""
        for group in optimizer.param_groups:
            if OWN_RATE in group:
                group["lr"] = self.lr(group[OWN_RATE] * factor, step, total_steps, steps_per_epoch)

    def lr(self, peak: float, step: int, total_steps: int, steps_per_epoch: float) -> float:
        """Return the learning rate at ``step``."""
        warmup = min(round(self.warmup_epochs * steps_per_epoch), total_steps)
        if step < warmup:
            return peak * (self.start_factor + (1 - self.start_factor) * step / warmup)
        progress = (step - warmup) / max(1, total_steps - warmup)
        return cosine(peak, min(self.final_lr, peak), progress)
