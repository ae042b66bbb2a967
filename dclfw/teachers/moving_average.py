"""A moving average of the student as the target side."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from dclfw.base.errors import check_range
from dclfw.core.types import Batch
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.optim.schedule import cosine
from dclfw.teachers.base import TargetSide
from dclfw.terms.term import Term


class Teacher(TargetSide):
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

    def build(self, student: Encoder, terms: Sequence[Term]) -> Encoder:
        for term in terms:
            term.build(student.channels, True, terms[0])
        return student.as_teacher()

    def encode(
        self, batch: Batch, student: Encoder, own: Encoder | None, anchors: Collection[int], targets: Collection[int]
    ) -> tuple[Encodings, Encodings]:
        assert own is not None
        unmasked = [view._replace(mask=None) for view in batch.views]
        return Encodings(student, batch.views, anchors), Encodings(own, unmasked, targets)

    def after_step(self, student: Encoder, own: Encoder | None, terms: Sequence[Term], progress: float) -> None:
        assert own is not None
        followers: list[nn.Module] = [own, *(term.teacher for term in terms)]
        leaders: list[nn.Module] = [student, *(term.averaged() for term in terms)]
        averages: dict[Tensor, Tensor] = {}  # by parameter, so that a projector that terms share moves once
        for follower, leader in zip(followers, leaders, strict=True):
            for average, parameter in zip(follower.parameters(), leader.parameters(), strict=True):
                if parameter.requires_grad:
                    averages[parameter] = average
        self.update(list(averages.values()), list(averages), progress)

    @torch.no_grad()
    def update(self, averages: list[Tensor], parameters: list[Tensor], progress: float) -> None:
        """Move each average towards its parameter."""
        torch._foreach_lerp_(averages, parameters, 1 - cosine(self.momentum, self.final_momentum, progress))
