"""One loss term: sampler, strategy, heads and loss."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError, check_choice, check_range
from dclfw.core.component import Component
from dclfw.core.types import GLOBAL_VIEWS, Pairs, Patches
from dclfw.encoders.encodings import Encodings
from dclfw.heads.base import Head
from dclfw.heads.mlp import MLP
from dclfw.losses.base import DenseLoss
from dclfw.losses.infonce import NO_NEGATIVES
from dclfw.pooling import base
from dclfw.pooling.base import Side
from dclfw.pooling.positives import PositivePooling
from dclfw.pooling.view import ViewPooling
from dclfw.samplers.base import Sampler
from dclfw.samplers.grid import GridSampler
from dclfw.samplers.overlap import OverlapSampler
from dclfw.samplers.pooled import PooledSampler
from dclfw.strategies.base import NO_COORDINATES, PairStrategy
from dclfw.strategies.identity import Identity

ViewPairs = Literal["each", "multicrop"] | Sequence[tuple[int, int]]
Pooling = Literal["view", "positives"]
_POOLINGS = {"view": ViewPooling, "positives": PositivePooling}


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
        views: The (anchor, target) views to pair, by index; "each" view with itself; or "multicrop", every view with
            each of the first two. By default the first two in both directions. The loss is the mean over the pairs.
        weight: The term's factor in the total loss.
        pool: "view" averages each side's outputs over the view, after the heads. "positives" gives each anchor one
            target, its positives as pooled by the encoder's aggregator.
        share_projector: Whether to use the main term's projector.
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
        pool: Pooling | None = None,
        share_projector: bool = False,
    ) -> None:
        super().__init__()
        check_range("A term's weight", weight)
        self.loss, self.views, self.weight, self.pool = loss, views, weight, pool
        if pool is not None:
            check_choice("A term's pool", pool, _POOLINGS)
        self.pooling = base.Pooling() if pool is None else _POOLINGS[pool]()
        self.strategy = strategy or Identity()
        by_index = self.strategy.aligned and not self.pooling.whole_images
        self.sampler = sampler or (OverlapSampler() if by_index else GridSampler())
        self.projector, self.predictor = projector or MLP(hidden=(2048,)), predictor or Head()
        self.share_projector = share_projector
        self.teacher: Any = None
        self.dim = 0
        if share_projector and projector is not None:
            raise UserError("A term with share_projector cannot have a projector of its own. Remove one of the two.")
        whole_images = self.pooling.whole_images or isinstance(self.sampler, PooledSampler)
        if whole_images and type(self.strategy) is not Identity:
            raise UserError(
                f"{type(self.strategy).__name__} has nothing to choose from: this term compares whole images, one "
                "vector each. Keep Identity, or start from a dense recipe such as methods/spectral_pixcontrast."
            )
        if loss.needs_image_negatives and (whole_images or not self.strategy.leaves_negatives):
            raise UserError(NO_NEGATIVES)

    def build(self, channels: tuple[int, ...], with_teacher: bool, main: "Term") -> None:
        """Create the layers for an encoder whose maps have these widths. ``main`` is built first."""
        width = self.sampler.build(channels)
        if self.share_projector:
            self.projector, self.dim = main.projector, main.dim
        else:
            self.dim = self.projector.build(width)
        if (predicted := self.predictor.build(self.dim)) != self.dim:
            raise UserError(f"The predictor gives {predicted} channels but the projector {self.dim}. Make them equal.")
        self.loss.build(self.dim)
        if with_teacher:
            self.teacher = copy.deepcopy(self.averaged()).requires_grad_(False)
            if self.share_projector:
                self.teacher["projector"] = main.teacher["projector"]

    def averaged(self) -> nn.ModuleDict:
        """Return the heads that the target side has a counterpart of."""
        return nn.ModuleDict({"sampler": self.sampler, "projector": self.projector})

    def view_pairs(self, count: int) -> Sequence[tuple[int, int]]:
        """Return the (anchor, target) indices for a batch of ``count`` views."""
        if self.views == "each" or (count == 1 and self.views in (None, "multicrop")):
            return [(index, index) for index in range(count)]
        if self.views is None or self.views == "multicrop":
            anchors = range(count if self.views else GLOBAL_VIEWS)
            return [(anchor, target) for anchor in anchors for target in range(GLOBAL_VIEWS) if anchor != target]
        if (
            isinstance(self.views, str)
            or not self.views
            or not all(0 <= i < count for pair in self.views for i in pair)
        ):
            raise UserError(f"A term pairs the views {self.views}, but the data has views 0 to {count - 1}.")
        return self.views

    def forward(self, student: Encodings, teacher: Encodings | None, progress: float) -> TermOutput:
        all_pairs = self.pairs(student, teacher, progress)
        loss = torch.stack([self.loss(self.pooling.for_loss(pairs)) for pairs in all_pairs]).mean()
        if self.training:
            self.loss.update(list({id(pairs.target): pairs.target.detach() for pairs in all_pairs}.values()))
        return TermOutput(loss, all_pairs[0])

    def pairs(self, student: Encodings, teacher: Encodings | None, progress: float) -> list[Pairs]:
        """Return the projections and B of each view pair."""
        anchors: dict[tuple[int, int], Side] = {}
        targets = anchors if teacher is None else {}
        heads, result = self.averaged(), []
        for first, second in self.view_pairs(len(student.views)):
            own, other = (
                ((first, second), (second, first)) if self.sampler.uses_partner else ((first,) * 2, (second,) * 2)
            )
            if own not in anchors:
                anchors[own] = Side(student, heads, *own, progress)
            if other not in targets:
                targets[other] = Side(teacher or student, heads if teacher is None else self.teacher, *other, progress)
            pairs = self._paired(anchors[own], targets[other], same_view=first == second)
            if self.loss.reads_own_view and first != second:
                if own not in targets:
                    targets[own] = Side(teacher or student, self.teacher, *own, progress)
                pairs = pairs._replace(own_view=targets[own].projections)
            stopped = self.loss.stops_gradient and teacher is None
            result.append(pairs._replace(target=pairs.target.detach()) if stopped else pairs)
        return result

    def _paired(self, anchor_side: Side, target_side: Side, same_view: bool) -> Pairs:
        """Choose B on the backbone's patches, and then put the heads' outputs in their place."""
        patches = self.pooling.for_strategy(anchor_side.patches), self.pooling.for_strategy(target_side.patches)
        self._check_alignment(*patches, same_view)
        pairs = self.strategy(*patches)
        anchor, target = self.pooling.project(pairs, anchor_side, target_side)
        predicted, mixing = self.predictor(anchor)
        anchor, mixing = anchor._replace(features=predicted), None if mixing is None else mixing.detach()
        return self.pooling.finish(pairs._replace(anchor=anchor, target=target, mixing=mixing))

    def _check_alignment(self, anchor: Patches, target: Patches, same_view: bool) -> None:
        strategy, sampler = type(self.strategy).__name__, type(self.sampler).__name__
        if not anchor.shares_coordinates(target) and self.sampler.uses_partner:
            raise UserError(NO_COORDINATES.format(strategy if self.strategy.aligned else sampler))
        if not self.strategy.aligned or self.pooling.whole_images:
            return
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
