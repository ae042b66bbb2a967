"""The interface of what gives the target side of the pairs."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from dclfw.core.component import Component
from dclfw.core.types import Batch
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.terms.term import Term


class TargetSide(Component):
    """The interface of a model's ``teacher``. By default, the student gives its own targets."""

    network: Encoder | None = None
    """The teacher's encoder, if that is a model of its own which checkpoints do not hold."""

    def build(self, student: Encoder, terms: Sequence[Term]) -> Encoder | None:
        """Build the terms, of which the first is the main one. Return the encoder to keep in checkpoints, if any."""
        for term in terms:
            term.build(student.channels, False, terms[0])
        return None

    def prepare(self, data: object, device: torch.device, terms: Sequence[Term], training: bool) -> None:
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

    def without_targets(self, batch: Batch) -> Batch | None:
        """Return the batch with stand-ins for its targets if that spares a costly pass, and otherwise None."""
        return None

    def progress(self) -> str | None:
        """Say how far the teacher is with work that slows the first steps, while there is any."""
        return None

    def for_term(self, encodings: Encodings | None, term: Term) -> Encodings | None:
        """Return the target side as one term is to see it, given what :meth:`encode` made of it."""
        return encodings

    def whole_maps(self, encodings: Encodings | None) -> Tensor | None:
        """Return a frozen teacher's maps (N, D, h, w) of the whole images, given what :meth:`encode` made of them."""
        return None

    def after_step(self, student: Encoder, own: Encoder | None, terms: Sequence[Term], progress: float) -> None:
        """Follow an optimizer step."""
