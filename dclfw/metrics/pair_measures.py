"""All that is measured of one term's pairs."""

import torch
from torch import Tensor

from dclfw import graph
from dclfw.core.types import Pairs
from dclfw.metrics.alpha import Alpha
from dclfw.metrics.pair_counts import PairCounts
from dclfw.metrics.spectrum import MuK1


class PairMeasures:
    """The counts, mu_{k+1}, alpha and the bound. If ``estimated``, alpha and the bound also come from clusters."""

    def __init__(self, k: int | None, estimated: bool, device: torch.device) -> None:
        self.mu = MuK1(k).to(device)
        self._counts = PairCounts().to(device)
        self._alpha = Alpha().to(device)
        self._estimate = Alpha().to(device) if estimated else None

    def update(self, pairs: Pairs, labels: Tensor | None, clusters: Tensor | None) -> None:
        """Add one batch's pairs, with the labels and the reference's clusters (N, H, W) of its whole images."""
        pairs = pairs.unmixed()
        self.mu.update(pairs)
        self._counts.update(pairs)
        self._alpha.update(pairs, labels)
        if self._estimate is not None and _is_in_one_place(pairs):
            # Without its view, a registered partner gets the image's clusters in place of its own labels.
            anchor = pairs.anchor._replace(view=None)
            target = pairs.target._replace(view=None)
            self._estimate.update(pairs._replace(anchor=anchor, target=target), clusters)

    def values(self) -> dict[str, float]:
        """Return the measures over all ranks."""
        values = {key: float(value) for key, value in {**self._counts.compute(), **self.mu.compute()}.items()}
        values["alpha"] = float(self._alpha.compute())
        values["bound"] = graph.bound(values["alpha"], values["mu_k1"])
        if self._estimate is not None:
            values["alpha_estimate"] = float(self._estimate.compute())
            values["bound_estimate"] = graph.bound(values["alpha_estimate"], values["mu_k1"])
        return values


def _is_in_one_place(pairs: Pairs) -> bool:
    """Tell whether the boxes of both sides are in the coordinates of the image that was clustered."""
    return all(side.view is None or not side.view.own_coordinates for side in (pairs.anchor, pairs.target))
