"""One loss term: sampler, strategy, heads and loss."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from dclfw.component import Component
from dclfw.encoders.encodings import Encodings
from dclfw.errors import UserError, check_range
from dclfw.heads.base import Head
from dclfw.heads.mlp import MLP
from dclfw.losses.base import DenseLoss
from dclfw.losses.infonce import NO_NEGATIVES
from dclfw.samplers.base import Sampler
from dclfw.samplers.grid import GridSampler
from dclfw.samplers.overlap import OverlapSampler
from dclfw.samplers.pooled import PooledSampler, whole_view
from dclfw.strategies.base import PairStrategy
from dclfw.strategies.identity import Identity
from dclfw.types import Encoding, Pairs, Patches

ViewPairs = Literal["each", "multicrop"] | Sequence[tuple[int, int]]
Pooling = Literal["view", "positives"]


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
        self.strategy = strategy or Identity()
        self.sampler = sampler or (OverlapSampler() if self.strategy.aligned and pool != "view" else GridSampler())
        self.projector, self.predictor = projector or MLP(hidden=(2048,)), predictor or Head()
        self.share_projector = share_projector
        self.teacher: Any = None
        self.dim = 0
        if share_projector and projector is not None:
            raise UserError("A term with share_projector cannot have a projector of its own. Remove one of the two.")
        whole_images = pool == "view" or isinstance(self.sampler, PooledSampler)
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
        """The parts of which a teacher has a moving average."""
        return nn.ModuleDict({"sampler": self.sampler, "projector": self.projector})

    def view_pairs(self, count: int) -> Sequence[tuple[int, int]]:
        """The (anchor, target) indices for a batch of ``count`` views."""
        if self.views == "each" or (count == 1 and self.views in (None, "multicrop")):
            return [(index, index) for index in range(count)]
        if self.views is None or self.views == "multicrop":
            anchors = range(count if self.views else 2)
            return [(anchor, target) for anchor in anchors for target in (0, 1) if anchor != target]
        if (
            isinstance(self.views, str)
            or not self.views
            or not all(0 <= i < count for pair in self.views for i in pair)
        ):
            raise UserError(f"A term pairs the views {self.views}, but the data has views 0 to {count - 1}.")
        return self.views

    def forward(self, student: Encodings, teacher: Encodings | None, progress: float) -> TermOutput:
        all_pairs = self.pairs(student, teacher, progress)
        scored = all_pairs
        if self.pool == "positives":  # B has already been applied: target i is anchor i's own
            scored = [pairs._replace(matrix=(pairs.degrees() > 0).diag_embed()) for pairs in all_pairs]
        loss = torch.stack([self.loss(pairs) for pairs in scored]).mean()
        if self.training:
            self.loss.update(list({id(pairs.target): pairs.target.detach() for pairs in all_pairs}.values()))
        return TermOutput(loss, all_pairs[0])

    def pairs(self, student: Encodings, teacher: Encodings | None, progress: float) -> list[Pairs]:
        """The projections and B of each view pair."""
        own_parts, other = self.averaged(), teacher or student

        def parts(encodings: Encodings) -> nn.ModuleDict:
            return self.teacher if encodings is teacher else own_parts

        # A side is sampled and projected once, however many view pairs it is in.
        @functools.cache
        def sampled(encodings: Encodings, own: int, partner: int) -> Patches:
            return parts(encodings)["sampler"](encodings[own], encodings.views[partner])._replace(progress=progress)

        @functools.cache
        def projected(encodings: Encodings, own: int, partner: int) -> Patches:
            return _through(parts(encodings)["projector"], sampled(encodings, own, partner))

        result = []
        for first, second in self.view_pairs(len(student.views)):
            anchor_side = student, first, second if self.sampler.uses_partner else first
            target_side = other, second, first if self.sampler.uses_partner else second
            sides = self._pooled(sampled(*anchor_side)), self._pooled(sampled(*target_side))
            self._check_alignment(*sides, first == second)
            pairs = self.strategy(*sides)
            if self.pool == "positives":
                anchor, target = _aggregated(pairs, student[first], other[second])
                anchor, target = _through(self.projector, anchor), _through(parts(other)["projector"], target)
            else:
                anchor, target = projected(*anchor_side), self._pooled(projected(*target_side))
            predicted, mixing = self.predictor(anchor)
            result.append(
                pairs._replace(
                    anchor=self._pooled(anchor._replace(features=predicted)),
                    target=target.detach() if self.loss.stops_gradient and teacher is None else target,
                    mixing=None if mixing is None or self.pool == "view" else mixing.detach(),
                )
            )
        return result

    def _pooled(self, patches: Patches) -> Patches:
        if self.pool != "view" or patches.view is None:
            return patches
        return whole_view(patches.features.mean(dim=1), patches.view)._replace(progress=patches.progress)

    def _check_alignment(self, anchor: Patches, target: Patches, same_view: bool) -> None:
        if not self.strategy.aligned or self.pool == "view":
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


def _through(head: nn.Module, patches: Patches) -> Patches:
    return patches._replace(features=head(patches)[0])


def _aggregated(pairs: Pairs, own: Encoding, other: Encoding) -> tuple[Patches, Patches]:
    """The anchors through the aggregator's last norm, and each anchor's positives through all of it."""
    if own.aggregator is None or own.view.number != other.view.number:
        raise UserError('pool: positives needs an AggregatingViT, and views that are paired with themselves ("each").')
    pooled = other.aggregator(pairs.target.features, pairs.weights())
    normed = own.aggregator.norm(pairs.anchor.features)
    return pairs.anchor._replace(features=normed), pairs.target._replace(features=pooled)
