"""Values that change over a run. Each is a pure function of the step, so resuming needs no state."""

import math

from dclfw.component import Component
from dclfw.errors import check_range


def cosine(start: float, end: float, progress: float) -> float:
    """Half a cosine wave from ``start`` at progress 0 to ``end`` at progress 1."""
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
        self.warmup_epochs, self.start_factor, self.final_lr = warmup_epochs, start_factor, final_lr

    def lr(self, peak: float, step: int, total_steps: int, steps_per_epoch: float) -> float:
        warmup = min(round(self.warmup_epochs * steps_per_epoch), total_steps)
        if step < warmup:
            return peak * (self.start_factor + (1 - self.start_factor) * step / warmup)
        return cosine(peak, min(self.final_lr, peak), (step - warmup) / max(1, total_steps - warmup))
