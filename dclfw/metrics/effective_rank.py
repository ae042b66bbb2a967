"""How many dimensions the features really use (Roy and Vetterli, 2007)."""

import math

import torch
from torch import Tensor

from dclfw.metrics.pool import PatchPool


def effective_rank(features: Tensor) -> float:
    """Return the exponential of the entropy of the normalized singular values of uncentered ``features`` (M, D)."""
    if not features.isfinite().all():
        return math.nan
    features = features.double()
    # Both Gram matrices have the squared singular values as their eigenvalues, so the smaller one is solved.
    gram = features.T @ features if len(features) > features.shape[1] else features @ features.T
    values = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt()
    return float(torch.special.entr(values / values.sum()).sum().exp())


class EffectiveRank(PatchPool):
    """The effective rank of the pool's patch features: 1 when they have collapsed, and at most D."""

    higher_is_better = True

    def compute(self) -> Tensor:
        pool = self.pool()
        return torch.tensor(effective_rank(torch.cat(pool)) if pool else math.nan, dtype=torch.float64)
