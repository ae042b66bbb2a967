"""InfoNCE with any number of positives per patch (PixContrast; Xie et al., 2021)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw import distributed
from dclfw.errors import UserError, check_choice, check_range
from dclfw.losses.base import DenseLoss, ratio
from dclfw.types import Pairs

InfoNCENegatives = Literal["image", "batch"]

NO_NEGATIVES = (
    "InfoNCE has no negatives here: every patch is a positive of all others in its image, so the loss is always 0. "
    "Take negatives from other images (--model.negatives batch), pair fewer patches, or use another loss."
)

# The logit of a patch that takes no part. Finite, so that a row of them has a gradient of 0 and not NaN.
_ABSENT = -1e30


class InfoNCELoss(DenseLoss):
    """-log(sum_j w_ij e^(s_ij) / sum_k e^(s_ik)), where s is cosine / temperature and w is B over its row's maximum.

    The mean is over the anchors that have a positive, and then over the images that have one.

    Args:
        negatives: What k runs over besides the positives: the target patches of the same "image", or of the whole
            "batch" on all devices.
        temperature: Divides the cosines.
    """

    def __init__(self, negatives: InfoNCENegatives = "image", temperature: float = 0.3) -> None:
        super().__init__()
        check_choice("InfoNCE's negatives", negatives, ("image", "batch"))
        check_range("temperature", temperature, open_low=True)
        self.negatives, self.temperature = negatives, temperature
        self._has_had_negatives = False

    @property
    def needs_image_negatives(self) -> bool:
        return self.negatives == "image"

    def compute(self, pairs: Pairs) -> Tensor:
        anchor = F.normalize(pairs.anchor.features, dim=-1) / self.temperature
        target, present = F.normalize(pairs.target.features, dim=-1), pairs.target.valid
        weights = pairs.weights(anchor.dtype)
        weights = ratio(weights, weights.amax(dim=-1, keepdim=True))
        logits = anchor @ target.mT
        positives = torch.where(weights > 0, logits + weights.log(), _ABSENT).logsumexp(dim=-1)

        if self.negatives == "image":
            self._check_negatives(pairs)
        else:
            target, present = target.flatten(0, 1), present.flatten().to(target.dtype)
            if self.training:
                target, present = distributed.gather_rows(target), distributed.gather_rows(present)
            logits, present = anchor @ target.T, present[None] > 0
        everything = logits.masked_fill(~present[:, None], _ABSENT).logsumexp(dim=-1)

        paired = weights.sum(dim=-1) > 0
        per_image = ratio(torch.where(paired, everything - positives, 0).sum(dim=1), paired.sum(dim=1))
        return ratio(*self.total(per_image.sum(), paired.any(dim=1).sum().to(anchor.dtype)))

    def _check_negatives(self, pairs: Pairs) -> None:
        # Looking at B's values makes the host wait for the device, so look only until they have passed once.
        if self._has_had_negatives:
            return
        valid = pairs.anchor.valid[:, :, None] & pairs.target.valid[:, None, :]
        weights = pairs.weights()
        if weights.any():
            if not (valid & (weights < weights.amax(dim=-1, keepdim=True))).any():
                raise UserError(NO_NEGATIVES)
            self._has_had_negatives = True
