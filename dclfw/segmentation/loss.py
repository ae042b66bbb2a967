"""The loss on masks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.core.geometry import IGNORE

_TINY = 1e-6


class MaskLoss(nn.Module):
    """The weighted cross-entropy over the labelled pixels, and a soft form of 1 - mIoU on them.

    Args:
        classes: The masks' value for each of the logits, in ascending order.
        weights: Each class's weight. By default, all have the same.
        iou_weight: The factor of the second part.
    """

    classes: Tensor
    weights: Tensor

    def __init__(self, classes: Sequence[int], weights: Sequence[float] | None = None, iou_weight: float = 0) -> None:
        super().__init__()
        self.iou_weight = iou_weight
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
        loss = (weights * losses).sum() / total.clamp(min=_TINY)
        return loss + self.iou_weight * _missing_iou(log_p.exp(), places, of_all_ranks) if self.iou_weight else loss


def _missing_iou(probabilities: Tensor, places: Tensor, of_all_ranks: bool) -> Tensor:
    """Return 1 - the mean IoU of the classes that the labels hold, given probabilities (N, H, W, classes)."""
    is_true = places[..., None] == torch.arange(probabilities.shape[-1], device=places.device)
    predicted = probabilities * (places != IGNORE)[..., None]
    sums = torch.stack([part.sum(dim=(0, 1, 2)) for part in (predicted * is_true, predicted, is_true.float())])
    hits, claimed, true = distributed.sum_over_ranks(sums)[0] if of_all_ranks else sums
    is_present = true > 0
    return (is_present * (1 - hits / (claimed + true - hits + _TINY))).sum() / is_present.sum().clamp(min=1)
