"""All that is measured of one term's pairs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw import graph
from dclfw.base import distributed
from dclfw.core.types import Pairs, Patches
from dclfw.metrics.alpha import Alpha
from dclfw.metrics.pair_counts import PairCounts
from dclfw.metrics.patch_graph import PairMoments
from dclfw.metrics.spectrum import MuK1

# The default k is limited, as the features' span holds only the first eigenvectors well.
_LARGEST_K = 16
_CHANNELS_PER_K = 4


class Evidence(NamedTuple):
    """What is known of one batch's pairs besides B. Any of it may be missing."""

    labels: Tensor | None = None
    """(N, H, W), over the whole images."""
    clusters: Tensor | None = None
    """The same from a reference's clusters."""
    frozen: Pairs | None = None
    """The same pairs with a frozen model's features."""


class PairMeasures:
    """The counts, mu_{k+1}, gamma_{k+1}, alpha and the bounds.

    Args:
        k: The k of mu_{k+1}, if it is not the default.
        estimated: Whether alpha and the bounds also come from clusters.
        device: Where the pairs are.
        graph_k: The k of gamma_{k+1}. By default the projections' width, up to 16 and a quarter of the frozen width.
    """

    def __init__(self, k: int | None, estimated: bool, device: torch.device, graph_k: int | None = None) -> None:
        self.mu = MuK1(k).to(device)
        self._counts = PairCounts().to(device)
        self._alpha = Alpha().to(device)
        self._estimate = Alpha().to(device) if estimated else None
        self._device = device
        self._graph_k = graph_k
        self._moments: PairMoments | None = None

    def update(self, pairs: Pairs, evidence: Evidence) -> None:
        """Add one batch's pairs."""
        pairs = pairs.unmixed()
        self.mu.update(pairs)
        self._counts.update(pairs)
        self._alpha.update(pairs, evidence.labels)
        if self._estimate is not None and _is_in_one_place(pairs):
            without_views = pairs._replace(anchor=_without_view(pairs.anchor), target=_without_view(pairs.target))
            self._estimate.update(without_views, evidence.clusters)
        if evidence.frozen is not None:
            self._add_frozen(evidence.frozen, dim=pairs.target.features.shape[-1])

    def values(self) -> dict[str, float]:
        """Return the measures of B over all ranks."""
        values = {key: float(value) for key, value in {**self._counts.compute(), **self.mu.compute()}.items()}
        values["alpha"] = float(self._alpha.compute())
        values["bound"] = graph.bound(values["alpha"], values["mu_k1"])
        if self._estimate is not None:
            values["alpha_estimate"] = float(self._estimate.compute())
            values["bound_estimate"] = graph.bound(values["alpha_estimate"], values["mu_k1"])
        return values

    def graph_values(self, of_pairs: dict[str, float]) -> dict[str, float]:
        """Return the measures of the whole graph by their keys, given :meth:`values`. They need frozen features."""
        own = [] if self._moments is None else [(len(self._moments.first), self._graph_k)]
        sizes = distributed.gather_lists(own)  # a rank may have had no batch
        if not sizes:
            return {}
        width, k = sizes[0]
        assert k is not None
        gamma = (self._moments or PairMoments(width).to(self._device)).of_all_ranks().gamma(k)
        values = {"graph/k": k, "graph/gamma_k1": gamma, "graph/bound": graph.bound(of_pairs["alpha"], gamma)}
        if self._estimate is not None:
            values["graph/bound_estimate"] = graph.bound(of_pairs.get("alpha_estimate", math.nan), gamma)
        return values

    def _add_frozen(self, frozen: Pairs, dim: int) -> None:
        width = frozen.anchor.features.shape[-1]
        if self._moments is None:
            self._moments = PairMoments(width).to(self._device)
            self._graph_k = self._graph_k or max(1, min(dim, _LARGEST_K, width // _CHANNELS_PER_K))
        # In float64, because the features are not yet centered.
        anchor, target = (side._replace(features=side.features.double()) for side in (frozen.anchor, frozen.target))
        self._moments.add(frozen._replace(anchor=anchor, target=target))


def _without_view(patches: Patches) -> Patches:
    """Return the patches such that those of a registered partner get the image's clusters, and not their own labels."""
    if patches.origin is None:
        return patches._replace(view=None)
    return patches._replace(origin=patches.origin._replace(patches=_without_view(patches.by_image)))


def _is_in_one_place(pairs: Pairs) -> bool:
    """Tell whether the boxes of both sides are in the coordinates of the image that was clustered."""
    views = (side.by_image.view for side in (pairs.anchor, pairs.target))
    return all(view is None or not view.own_coordinates for view in views)
