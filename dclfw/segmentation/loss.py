"""The loss on masks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.core.geometry import IGNORE


class MaskLoss(nn.Module):
    """The weighted cross-entropy over the labelled pixels.

    Args:
        classes: The masks' value for each of the logits, in ascending order.
        weights: Each class's weight. By default, all have the same.
    """

    classes: Tensor
    weights: Tensor

    def __init__(self, classes: Sequence[int], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.register_buffer("classes", torch.tensor(classes), persistent=False)
        self.register_buffer("weights", torch.tensor(weights or [1.0] * len(classes)), persistent=False)

    def places(self, labels: Tensor) -> Tensor:
        """Return the place of each label among the classes. Any other class is ignored."""
        classes = self.classes.to(labels.device)
        places = torch.searchsorted(classes, labels.contiguous()).clamp(max=len(classes) - 1)
        return places.where(classes[places] == labels, IGNORE)

    def forward(self, logits: Tensor, labels: Tensor, of_all_ranks: bool = False) -> Tensor:
        """Return the loss of logits (N, classes, H, W). ``of_all_ranks`` makes the ranks' mean the global batch's."""
        places = self.places(labels)
        log_p = F.log_softmax(logits.float().movedim(1, -1), dim=-1)
        losses = -log_p.gather(-1, places.clamp(min=0)[..., None])[..., 0]
        weights = self.weights[places] * (places != IGNORE)
        total = weights.sum()
        if of_all_ranks:
            total = distributed.sum_over_ranks(total)[0] / distributed.world_size()
        return (weights * losses).sum() / total.clamp(min=1e-6)
