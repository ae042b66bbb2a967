"""A strategy's pairs among a frozen model's patches, of which it sees the leading principal components."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dclfw.base import distributed
from dclfw.core import rows
from dclfw.core.types import Origin, Pairs, Patches
from dclfw.frozen.sampling import POOL, drawn
from dclfw.heads.spectral import SpectralHead
from dclfw.strategies.base import PairStrategy

_MONITOR_ANCHORS = 2048  # in a batch, as the time for mu grows with their cube
_FOR_MONITOR_ANCHORS = (0, 1)  # seeds that are the same in every run
_FOR_MONITOR_POOL = (0, 2)

Transform = Callable[[Tensor], Tensor]


class TrainingPairs:
    """Gives each training batch's pairs, with the inputs of the head's linear layer as their features.

    Args:
        strategy: Chooses the pairs.
        head: The head, whose statistics have been measured.
        pool: The patches that a strategy across images chooses from.
        anchors: How many patches of each image it finds pairs for.
    """

    def __init__(self, strategy: PairStrategy, head: SpectralHead, pool: Patches, anchors: int) -> None:
        strategy.check_pool(pool.valid.numel())
        self._strategy = strategy
        self._head = head
        self._anchors = anchors
        self._seen_pool = mapped(head.principal, pool)
        self._input_pool = mapped(head.inputs, pool)

    def __call__(self, patches: Patches, *seed: int) -> Pairs:
        """Return the pairs of a batch's patches (N, M). The ``seed`` and an image's id decide its anchors."""
        head, strategy = self._head, self._strategy
        if strategy.scope == "image":
            return with_features(head.inputs, _within_images(strategy, head, patches))
        anchor = drawn(patches, self._anchors, *seed)
        seen_pool, input_pool = self._seen_pool, self._input_pool
        if strategy.pairs_within_images:
            seen_pool = _followed_by(seen_pool, mapped(head.principal, patches))
            input_pool = _followed_by(input_pool, mapped(head.inputs, patches))
        pairs = strategy(_as_seen(strategy, head, anchor), seen_pool)
        return pairs._replace(anchor=mapped(head.inputs, anchor), target=input_pool)


def monitor_pairs(strategy: PairStrategy, head: SpectralHead, patches: Patches, pool_size: int | None) -> Pairs:
    """Return the pairs of a monitor batch, with the frozen features. The pool is drawn from that batch alone."""
    if strategy.scope == "image":
        return _within_images(strategy, head, patches)
    images = len(patches.valid)
    anchor = drawn(patches, max(1, _MONITOR_ANCHORS // images), *_FOR_MONITOR_ANCHORS)
    pool = drawn(patches, math.ceil((pool_size or POOL) / images), *_FOR_MONITOR_POOL)
    if strategy.pairs_within_images:
        assert pool.origin is not None
        is_offered = (pool.origin.places >= 0).flatten()
        pool = rows.as_row(patches)
        assert pool.origin is not None
        pool = pool._replace(origin=pool.origin._replace(offered=is_offered))
    pairs = strategy(_as_seen(strategy, head, anchor), _as_seen(strategy, head, pool))
    return pairs._replace(anchor=anchor, target=pool)


def mapped(transform: Transform, patches: Patches) -> Patches:
    """Return the patches with transformed features."""
    return patches._replace(features=transform(patches.features))


def with_features(transform: Transform, pairs: Pairs) -> Pairs:
    """Return the pairs with transformed features on both sides, which are computed once if they are the same."""
    anchor = mapped(transform, pairs.anchor)
    target = anchor if pairs.target is pairs.anchor else mapped(transform, pairs.target)
    return pairs._replace(anchor=anchor, target=target)


def _within_images(strategy: PairStrategy, head: SpectralHead, patches: Patches) -> Pairs:
    seen = mapped(head.principal, patches)
    return strategy(seen, seen)._replace(anchor=patches, target=patches)


def _as_seen(strategy: PairStrategy, head: SpectralHead, row: Patches) -> Patches:
    """Return a row as the strategy is to see it, and likewise the batch that it is from if the strategy reads that."""
    row = mapped(head.principal, row)
    if row.origin is None or not strategy.pairs_within_images:
        return row
    return row._replace(origin=row.origin._replace(patches=mapped(head.principal, row.by_image)))


def _followed_by(pool: Patches, patches: Patches) -> Patches:
    """Return a pool followed by the global batch, which only pairs within an image may reach."""
    own = rows.as_row(patches)
    assert own.origin is not None
    row = rows.joined([pool, rows.of_all_ranks(own)])
    places = own.origin.places + pool.valid.numel() + distributed.rank() * own.valid.numel()
    is_offered = torch.arange(row.valid.numel(), device=places.device) < pool.valid.numel()
    return row._replace(origin=Origin(patches, places, is_offered))
