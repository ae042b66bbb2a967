"""One loss term: sampler, strategy, heads and loss."""

import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dclfw.component import Component
from dclfw.errors import UserError, check_range
from dclfw.heads.base import Head
from dclfw.heads.mlp import MLP
from dclfw.losses.base import DenseLoss
from dclfw.losses.infonce import NO_NEGATIVES
from dclfw.samplers.base import Sampler
from dclfw.samplers.grid import GridSampler
from dclfw.samplers.overlap import OverlapSampler
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.identity import Identity
from dclfw.types import Encoding, Pairs, Patches, View

ViewPairs = Sequence[tuple[int, int]]


class Encodings:
    """A batch's views through one encoder. A view is encoded when a term first asks for it."""

    def __init__(self, encoder: nn.Module, views: Sequence[View]) -> None:
        self.encoder, self.views = encoder, views
        self._done: dict[int, Encoding] = {}

    def __getitem__(self, index: int) -> Encoding:
        if index not in self._done:
            self._done[index] = self.encoder(self.views[index])
        return self._done[index]


class TermOutput(NamedTuple):
    loss: Tensor
    """The mean over the term's view pairs, before the term's weight."""
    pairs: Pairs
    """The first view pair's projections and B."""


class Term(Component, nn.Module):
    """One part of a method's loss.

    Args:
        loss: Scores the pairs.
        strategy: Decides which patches are pairs. By default, ``Identity``.
        sampler: Takes the patches. By default the overlap of the crops for an aligned strategy, else the grid.
        projector: Maps patches on both sides to the space of the loss. By default, an MLP to 2048 and then 256.
        predictor: Follows the projector on the anchor side.
        views: The (anchor, target) views to pair, by index. By default the first two in both directions, or the only
            view with itself. The loss is the mean over them.
        weight: The term's factor in the total loss.
    """

    def __init__(
        self,
        loss: DenseLoss,
        strategy: PairStrategy | None = None,
        sampler: Sampler | None = None,
        projector: Head | None = None,
        predictor: Head | None = None,
        views: ViewPairs | None = None,
        weight: float = 1.0,
    ) -> None:
        super().__init__()
        check_range("A term's weight", weight)
        self.loss, self.views, self.weight = loss, views, weight
        self.strategy = strategy or Identity()
        self.sampler = sampler or (OverlapSampler() if self.strategy.aligned else GridSampler())
        self.projector, self.predictor = projector or MLP(hidden=(2048,)), predictor or Head()
        self.teacher: nn.ModuleDict | None = None
        if loss.needs_image_negatives and not self.strategy.leaves_negatives:
            raise UserError(NO_NEGATIVES)

    def build(self, channels: tuple[int, ...], with_teacher: bool) -> None:
        """Create the layers for an encoder whose maps have these widths."""
        dim = self.projector.build(self.sampler.build(channels))
        if (predicted := self.predictor.build(dim)) != dim:
            raise UserError(f"The predictor gives {predicted} channels but the projector {dim}. Make their dim equal.")
        self.loss.build(dim)
        if with_teacher:
            self.teacher = copy.deepcopy(self.averaged()).requires_grad_(False)

    def averaged(self) -> nn.ModuleDict:
        """The parts of which a teacher has a moving average."""
        return nn.ModuleDict({"sampler": self.sampler, "projector": self.projector})

    def view_pairs(self, count: int) -> ViewPairs:
        """The (anchor, target) indices for a batch of ``count`` views."""
        if self.views is None:
            return [(0, 0)] if count == 1 else [(0, 1), (1, 0)]
        if not self.views or not all(0 <= index < count for pair in self.views for index in pair):
            raise UserError(f"A term pairs the views {list(self.views)}, but the data has views 0 to {count - 1}.")
        return self.views

    def forward(self, student: Encodings, teacher: Encodings | None, progress: float) -> TermOutput:
        all_pairs = self.pairs(student, teacher, progress)
        loss = torch.stack([self.loss(pairs) for pairs in all_pairs]).mean()
        if self.training:
            self.loss.update(list({id(pairs.target): pairs.target.detach() for pairs in all_pairs}.values()))
        return TermOutput(loss, all_pairs[0])

    def pairs(self, student: Encodings, teacher: Encodings | None, progress: float) -> list[Pairs]:
        """The projections and B of each view pair."""

        # A side is sampled and projected once, however many view pairs it is in.
        @functools.cache
        def side(encodings: Encodings, own: int, partner: int) -> tuple[Patches, Patches]:
            parts = self.teacher if encodings is teacher and self.teacher else self.averaged()
            patches = parts["sampler"](encodings[own], encodings.views[partner])._replace(progress=progress)
            return patches, patches._replace(features=parts["projector"](patches)[0])

        result = []
        for first, second in self.view_pairs(len(student.views)):
            anchor, projected = side(student, first, second if self.sampler.uses_partner else first)
            target, wanted = side(teacher or student, second, first if self.sampler.uses_partner else second)
            self._check_alignment(anchor, target, first == second)
            predicted, mixing = self.predictor(projected)
            pairs = self.strategy(anchor, target)._replace(
                anchor=anchor._replace(features=predicted),
                target=wanted.detach() if self.loss.stops_gradient and teacher is None else wanted,
                mixing=None if mixing is None else mixing.detach(),
            )
            result.append(pairs)
        return result

    def _check_alignment(self, anchor: Patches, target: Patches, same_view: bool) -> None:
        if not self.strategy.aligned:
            return
        strategy, sampler = type(self.strategy).__name__, type(self.sampler).__name__
        if not (self.sampler.aligns or same_view):
            raise UserError(
                f"{strategy} pairs patches by index, but with {sampler} an index is a different region in each crop. "
                "Leave the sampler unset, or set `aligned = False` on a strategy that reads boxes or features."
            )
        if anchor.valid.shape != target.valid.shape:
            raise UserError(
                f"{strategy} pairs patches by index, but the two views have {anchor.valid.shape[1]} and "
                f"{target.valid.shape[1]} patches. Give the sampler a size, or use views of one size."
            )
