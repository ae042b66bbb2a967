"""The loss of BYOL and PixPro."""

import torch.nn.functional as F
from torch import Tensor

from dclfw.core.types import Pairs
from dclfw.losses.base import DenseLoss, ratio


class MSELoss(DenseLoss):
    """-2 times the B-weighted mean cosine: the squared distance of unit vectors, less its constant 2.

    Each image counts alike, and one without a pair adds 0. There are no negatives, so use a teacher or a predictor.
    """

    stops_gradient = True

    def compute(self, pairs: Pairs) -> Tensor:
        anchor = pairs.anchor.features
        positives = pairs.spread(F.normalize(pairs.target.features, dim=-1))
        # Dividing the products, and not the anchors, by their lengths spares the gradient several large tensors.
        cosines = (anchor * positives).sum(dim=2) * (anchor * anchor).sum(dim=2).clamp_min(1e-24).rsqrt()
        degrees = pairs.degrees(anchor.dtype)
        return -2 * ratio(pairs.by_image(cosines).sum(dim=1), pairs.by_image(degrees).sum(dim=1)).mean()
