"""One vector per image."""

import torch
from torch import Tensor

from dclfw.core import geometry
from dclfw.core.types import Encoding, Patches, View
from dclfw.samplers.base import Sampler


class PooledSampler(Sampler):
    """Take the whole view as one patch: its class token if it has one, and else the mean of a feature map."""

    def forward(self, encoding: Encoding, partner: View) -> Patches:
        pooled = encoding.pooled if self.level == -1 else encoding.maps[self.level].mean(dim=(2, 3))
        return whole_view(pooled, encoding.view)


def whole_view(features: Tensor, view: View) -> Patches:
    """Return ``features`` (N, D) as one patch that covers the view."""
    valid = torch.ones(len(features), 1, dtype=torch.bool, device=features.device)
    return Patches(features[:, None], geometry.ordered(view.boxes)[:, None], valid, None, view)
