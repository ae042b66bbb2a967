"""One loss term: sampler, strategy, heads and loss."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError, check_choice, check_range
from dclfw.core import rows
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
from dclfw.terms.memory import Memory

ViewPairs = Literal["each", "multicrop"] | Sequence[tuple[int, int]]
Pooling = Literal["view", "positives"]
"""The names that a term's ``pool`` takes."""

MEMORY = 4096
"""The patches of earlier batches that a term keeps by default, if its strategy pairs across images."""

_POOLINGS = {"view": ViewPooling, "positives": PositivePooling}


class TermOutput(NamedTuple):
    """What a term computes on one batch."""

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
        memory: For a strategy that pairs across images, how many patches of earlier batches join the batch's own.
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
        memory: int = MEMORY,
    ) -> None:
        super().__init__()
        check_range("A term's memory", memory)
        check_range("A term's weight", weight)
        if share_projector and projector is not None:
            raise UserError("A term with share_projector cannot have a projector of its own. Remove one of the two.")
        self.loss = loss
        self.views = views
        self.weight = weight
        self.pool = pool
        self.pooling = _pooling_named(pool)
        self.strategy = strategy or Identity()
        self.sampler = sampler or self._default_sampler()
        self.projector = projector or MLP(hidden=(2048,))
        self.predictor = predictor or Head()
        self.share_projector = share_projector
        self.teacher: Any = None
        """The teacher's counterpart of :meth:`averaged`, if the model has a teacher."""
        self.dim = 0
        """The width of the projections, once the term is built."""
        self.memory = Memory(memory) if self.strategy.scope == "set" else None
        self._teacher_is_frozen = False
        self._check_choice_of_pairs()

    def _default_sampler(self) -> Sampler:
        if self.strategy.aligned and not self.pooling.whole_images:
            return OverlapSampler()
        return GridSampler()

    def _check_choice_of_pairs(self) -> None:
        """Refuse a strategy that has nothing to choose from, or that leaves the loss no negatives."""
        whole_images = self.pooling.whole_images or isinstance(self.sampler, PooledSampler)
        if whole_images and type(self.strategy) is not Identity:
            raise UserError(
                f"{type(self.strategy).__name__} has nothing to choose from: this term compares whole images, one "
                "vector each. Keep Identity, or start from a dense recipe such as methods/spectral_pixcontrast."
            )
        if self.loss.needs_image_negatives and whole_images:
            raise UserError(NO_NEGATIVES)
        if self.strategy.scope == "set" and self.pool is not None:
            raise UserError(f"A term with pool: {self.pool} cannot pair across images. Use another recipe.")
        check_loss_fits(self.loss, self.strategy)

    def build(self, channels: tuple[int, ...], with_teacher: bool, main: "Term") -> None:
        """Create the layers for an encoder whose maps have these widths. ``main`` is built first."""
        width = self.sampler.build(channels)
        if self.share_projector:
            self.projector = main.projector
            self.dim = main.dim
        else:
            self.dim = self.projector.build(width)
        predicted = self.predictor.build(self.dim)
        if predicted != self.dim:
            raise UserError(f"The predictor gives {predicted} channels but the projector {self.dim}. Make them equal.")
        self.loss.build(self.dim)
        if self.memory is not None:
            self.memory.build(width, self.dim)
        if with_teacher:
            self.teacher = copy.deepcopy(self.averaged()).requires_grad_(False)
            if self.share_projector:
                self.teacher["projector"] = main.teacher["projector"]

    def follow_frozen_teacher(self) -> None:
        """Take targets, through no head, from a teacher whose features are as wide as the projections."""
        self.teacher = nn.ModuleDict({"sampler": self.sampler, "projector": Head()})
        self._teacher_is_frozen = True
        if self.memory is not None:
            self.memory.build(self.dim, self.dim)

    def averaged(self) -> nn.ModuleDict:
        """Return the heads that the target side has a counterpart of."""
        return nn.ModuleDict({"sampler": self.sampler, "projector": self.projector})

    def view_pairs(self, count: int) -> Sequence[tuple[int, int]]:
        """Return the (anchor, target) indices for a batch of ``count`` views."""
        if self.views == "each":
            return [(index, index) for index in range(count)]
        if self.views is None or self.views == "multicrop":
            if count == 1:
                return [(0, 0)]
            anchors = range(GLOBAL_VIEWS if self.views is None else count)
            return [(anchor, target) for anchor in anchors for target in range(GLOBAL_VIEWS) if anchor != target]
        if isinstance(self.views, str) or not _are_in_range(self.views, count):
            raise UserError(f"A term pairs the views {self.views}, but the data has views 0 to {count - 1}.")
        return self.views

    def check_pool(self, student: Encodings, images: int) -> None:
        """Refuse a strategy that has too little to choose from in the memory and so many images like ``student``'s."""
        assert self.memory is not None
        first, second = self.view_pairs(len(student.views))[0]
        target = self._sides(student, self.averaged(), 0.0)(second, first)
        self.strategy.check_pool(images * target.patches.valid.shape[1] + self.memory.size)

    def forward(self, student: Encodings, teacher: Encodings | None, progress: float) -> TermOutput:
        """Return the loss on a batch. In training mode, also update the memory and the loss's state."""
        all_pairs = self.pairs(student, teacher, progress)
        loss = torch.stack([self.loss(self.pooling.for_loss(pairs)) for pairs in all_pairs]).mean()
        if self.training:
            self.loss.update(_distinct_targets(all_pairs))
        return TermOutput(loss, all_pairs[0])

    def pairs(
        self, student: Encodings, teacher: Encodings | None, progress: float, strategy: PairStrategy | None = None
    ) -> list[Pairs]:
        """Return the projections and B of each view pair, by the term's own strategy unless another is given."""
        strategy = strategy or self.strategy
        anchor_side = self._sides(student, self.averaged(), progress)
        target_side = anchor_side if teacher is None else self._sides(teacher, self.teacher, progress)
        all_pairs = []
        for first, second in self.view_pairs(len(student.views)):
            anchor, target = anchor_side(first, second), target_side(second, first)
            self._check_alignment(strategy, anchor.patches, target.patches, same_view=first == second)
            if strategy.scope == "set":
                compared = target_side(first, second) if self._teacher_is_frozen else anchor
                pairs = self._paired_with_pool(strategy, compared.patches, anchor, target)
            else:
                pairs = self._paired(strategy, anchor, target)
            if self.loss.reads_own_view and first != second:
                own_view = target_side(first, second).projections
                pairs = pairs._replace(own_view=rows.as_row(own_view) if pairs.spans_images else own_view)
            if self.loss.stops_gradient and teacher is None:
                pairs = pairs._replace(target=pairs.target.detach())
            all_pairs.append(pairs)
        if self.training and self.memory is not None:
            first, second = self.view_pairs(len(student.views))[0]
            target = target_side(second, first)
            self.memory.push(target.patches, target.projections)
        return all_pairs

    def _sides(self, encodings: Encodings, heads: nn.ModuleDict, progress: float) -> Callable[[int, int], Side]:
        """Return a function from a view's index and its partner's to one network's ``Side``. It makes each once."""
        made: dict[tuple[int, int], Side] = {}

        def side(view: int, partner: int) -> Side:
            if not self.sampler.uses_partner:
                partner = view
            if (view, partner) not in made:
                made[view, partner] = Side(encodings, heads, view, partner, progress)
            return made[view, partner]

        return side

    def _paired(self, strategy: PairStrategy, anchor_side: Side, target_side: Side) -> Pairs:
        """Choose B on the backbone's patches, and then put the heads' outputs in their place."""
        anchor = self.pooling.for_strategy(anchor_side.patches)
        target = self.pooling.for_strategy(target_side.patches)
        pairs = strategy(anchor, target)
        anchor, target = self.pooling.project(pairs, anchor_side, target_side)
        predicted, mixing = self.predictor(anchor)
        if mixing is not None:
            mixing = mixing.detach()
        pairs = pairs._replace(anchor=anchor._replace(features=predicted), target=target, mixing=mixing)
        return self.pooling.finish(pairs)

    def _paired_with_pool(
        self, strategy: PairStrategy, compared: Patches, anchor_side: Side, target_side: Side
    ) -> Pairs:
        """Choose B between the anchors, as the strategy is to see them in ``compared``, and the pool.

        In training the pool is the global batch and the memory. In eval mode it is the batch alone.
        """
        pool, projected_pool = rows.as_row(target_side.patches), rows.as_row(target_side.projections)
        if self.training and self.memory is not None:
            pool, projected_pool = self.memory.pools(pool, projected_pool)
            strategy.check_pool(pool.valid.numel())
        pairs = strategy(rows.as_row(compared), pool)
        predicted, mixing = self.predictor(anchor_side.projections)
        anchor = rows.as_row(anchor_side.projections._replace(features=predicted))
        if mixing is not None:
            mixing = rows.block_diagonal(mixing.detach(), len(predicted))
        return pairs._replace(anchor=anchor, target=projected_pool, mixing=mixing)

    def _check_alignment(self, strategy: PairStrategy, anchor: Patches, target: Patches, same_view: bool) -> None:
        """Refuse patches on which the strategy would pair the wrong regions."""
        name = type(strategy).__name__
        sampler = type(self.sampler).__name__
        if not anchor.shares_coordinates(target) and self.sampler.uses_partner:
            raise UserError(NO_COORDINATES.format(name if strategy.aligned else sampler))
        if not strategy.aligned or self.pooling.whole_images:
            return
        if not (self.sampler.aligns or same_view):
            raise UserError(
                f"{name} pairs patches by index, but with {sampler} an index is a different region in each crop. "
                "Leave the sampler unset, or set `aligned = False` on a strategy that reads boxes or features."
            )
        if anchor.valid.shape != target.valid.shape:
            raise UserError(
                f"{name} pairs patches by index, but the two views have {anchor.valid.shape[1]} and "
                f"{target.valid.shape[1]} patches. Give the sampler a size, or use views of one size."
            )


def check_loss_fits(loss: DenseLoss, strategy: PairStrategy) -> None:
    """Refuse a loss that cannot score a strategy's pairs."""
    if loss.needs_image_negatives and not strategy.leaves_negatives:
        raise UserError(NO_NEGATIVES)
    if strategy.scope == "set" and not loss.takes_pools:
        raise UserError(
            f"{type(loss).__name__} cannot score the pairs of {type(strategy).__name__}, which span images. Use "
            "SpectralLoss, InfoNCELoss or MSELoss."
        )


def _pooling_named(pool: Pooling | None) -> base.Pooling:
    if pool is None:
        return base.Pooling()
    check_choice("A term's pool", pool, _POOLINGS)
    return _POOLINGS[pool]()


def _are_in_range(view_pairs: Sequence[tuple[int, int]], count: int) -> bool:
    """Tell whether there is a pair, and whether all pairs are among ``count`` views."""
    indices = [index for pair in view_pairs for index in pair]
    return bool(indices) and all(0 <= index < count for index in indices)


def _distinct_targets(all_pairs: Sequence[Pairs]) -> list[Patches]:
    """Return the detached targets. Projections that several view pairs share enter a queue or a center once."""
    targets: list[Patches] = []
    for pairs in all_pairs:
        if not any(pairs.target.by_image is earlier for earlier in targets):
            targets.append(pairs.target.by_image)
    return [target.detach() for target in targets]
