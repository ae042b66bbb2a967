"""What gives the target side of the pairs: the student itself, or its moving average."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dclfw.component import Component
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.errors import check_range
from dclfw.modules.schedule import cosine
from dclfw.term import Term
from dclfw.types import Batch


class TargetSide(Component):
    """The interface of a model's ``teacher``. As it stands, the student gives its own targets."""

    def build(self, student: Encoder, terms: Sequence[Term]) -> Encoder | None:
        """Build the terms, of which the first is the main one. Return the encoder to keep in checkpoints, if any."""
        for term in terms:
            term.build(student.channels, False, terms[0])
        return None

    def prepare(self, data: Any, device: torch.device, terms: Sequence[Term], training: bool) -> None:
        """Get ready to train or only to measure on a datamodule, on every rank and before any batch is loaded."""

    def check_saved(self, saved: Any) -> None:
        """Refuse to resume from a checkpoint, given its description of the teacher."""

    def encode(
        self, batch: Batch, student: Encoder, own: Encoder | None, anchors: Collection[int], targets: Collection[int]
    ) -> tuple[Encodings, Encodings | None]:
        """Return the batch through the student, and through the teacher if that is another network.

        Args:
            batch: The views.
            student: The student's encoder.
            own: The encoder that :meth:`build` returned.
            anchors: The indices of the views that some term takes anchors from.
            targets: Those that some term takes targets from.
        """
        return Encodings(student, batch.views, {*anchors, *targets}), None

    def after_step(self, student: Encoder, own: Encoder | None, terms: Sequence[Term], progress: float) -> None:
        """Follow an optimizer step."""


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
        modules: list[tuple[nn.Module, nn.Module]] = [(own, student), *((t.teacher, t.averaged()) for t in terms)]
        averages = {  # by parameter, so that a shared projector moves once
            parameter: average
            for follower, leader in modules
            for average, parameter in zip(follower.parameters(), leader.parameters(), strict=True)
            if parameter.requires_grad
        }
        self.update(list(averages.values()), list(averages), progress)

    @torch.no_grad()
    def update(self, averages: list[Tensor], parameters: list[Tensor], progress: float) -> None:
        """Move each average towards its parameter."""
        torch._foreach_lerp_(averages, parameters, 1 - cosine(self.momentum, self.final_momentum, progress))
