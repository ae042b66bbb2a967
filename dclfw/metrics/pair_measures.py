"""All that is measured of one term's pairs."""

import torch
from torch import Tensor

from dclfw import graph
from dclfw.core.types import Pairs
from dclfw.metrics.alpha import Alpha
from dclfw.metrics.pair_counts import PairCounts
from dclfw.metrics.spectrum import MuK1


class PairMeasures:
    """The counts, mu_{k+1}, alpha and the bound and, if ``estimated``, the last two again from clusters."""

    def __init__(self, k: int | None, estimated: bool, device: torch.device) -> None:
        self.mu, self._counts, self._alpha = MuK1(k).to(device), PairCounts().to(device), Alpha().to(device)
        self._estimate = Alpha().to(device) if estimated else None

    def update(self, pairs: Pairs, labels: Tensor | None, clusters: Tensor | None) -> None:
        pairs = pairs.unmixed()
        self.mu.update(pairs)
        self._counts.update(pairs)
        self._alpha.update(pairs, labels)
        if self._estimate is not None and not any(side.view and side.view.own_coordinates for side in pairs[:2]):
            anchor, target = (side._replace(view=None) for side in pairs[:2])  # a registered partner has these clusters
            self._estimate.update(pairs._replace(anchor=anchor, target=target), clusters)

    def values(self) -> dict[str, float]:
        """Over all ranks."""
        values = {key: float(value) for key, value in {**self._counts.compute(), **self.mu.compute()}.items()}
        for suffix, metric in (("", self._alpha), ("_estimate", self._estimate)):
            if metric is not None:
                values[f"alpha{suffix}"] = alpha = float(metric.compute())
                values[f"bound{suffix}"] = graph.bound(alpha, values["mu_k1"])
        return values
