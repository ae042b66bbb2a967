"""The loss of BYOL and PixPro."""

import torch.nn.functional as F
from torch import Tensor

from dclfw.losses.base import DenseLoss, ratio
from dclfw.types import Pairs


class MSELoss(DenseLoss):
    """-2 times the B-weighted mean cosine: the squared distance of unit vectors, less its constant 2.

    Each image counts alike, and one without a pair adds 0. There are no negatives, so use a teacher or a predictor.
    """

    stops_gradient = True

    def compute(self, pairs: Pairs) -> Tensor:
        anchor, target = F.normalize(pairs.anchor.features, dim=-1), F.normalize(pairs.target.features, dim=-1)
        cosines = (anchor * pairs.spread(target)).sum(dim=(1, 2))
        return -2 * ratio(cosines, pairs.degrees(anchor.dtype).sum(dim=1)).mean()
