"""A neighbor-ordering loss after NeCo (Pariza et al., 2024), as a plugin for the study in docs/pretrained.md.

NeCo sorts by a differentiable sorting network. This uses soft ranks, which need no library.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw import DenseLoss, Pairs


class NeighborOrderLoss(DenseLoss):
    """Make each anchor order a few of the batch's target patches by cosine as its positives do.

    Args:
        references: How many target patches are ordered. They are evenly spaced over the batch.
        temperature: The difference of cosines at which one patch counts as clearly nearer than another.
    """

    stops_gradient = True

    def __init__(self, references: int = 32, temperature: float = 0.05) -> None:
        super().__init__()
        self.references, self.temperature = references, temperature

    def compute(self, pairs: Pairs) -> Tensor:
        targets = F.normalize(pairs.target.features, dim=-1)
        rows = targets.flatten(0, 1)
        references = rows[torch.linspace(0, len(rows) - 1, self.references, device=rows.device).long()]
        own, wanted = (
            F.normalize(side, dim=-1) @ references.T for side in (pairs.anchor.features, pairs.spread(targets))
        )
        # Entry (i, j) is the logit that reference i is nearer than reference j.
        own, wanted = ((side[..., None] - side[..., None, :]) / self.temperature for side in (own, wanted))
        errors = F.binary_cross_entropy_with_logits(own, wanted.sigmoid(), reduction="none").mean(dim=(2, 3))
        paired = pairs.degrees() > 0
        return (errors * paired).sum() / paired.sum().clamp(min=1)
