"""The moving average that gives the target side."""

import torch
from torch import Tensor

from dclfw.component import Component
from dclfw.errors import check_range
from dclfw.modules.schedule import cosine


class Teacher(Component):
    """An exponential moving average of the student's parameters. Its BatchNorm layers keep their own statistics.

    Args:
        momentum: The old value's weight at the first step.
        final_momentum: Where a cosine takes the momentum by the last step. None keeps it constant.
    """

    def __init__(self, momentum: float = 0.99, final_momentum: float | None = 1.0) -> None:
        self.momentum = momentum
        self.final_momentum = momentum if final_momentum is None else final_momentum
        check_range("The teacher's momentum", self.momentum, 0, 1)
        check_range("The teacher's final_momentum", self.final_momentum, 0, 1)

    @torch.no_grad()
    def update(self, averages: list[Tensor], parameters: list[Tensor], progress: float) -> None:
        torch._foreach_lerp_(averages, parameters, 1 - cosine(self.momentum, self.final_momentum, progress))
