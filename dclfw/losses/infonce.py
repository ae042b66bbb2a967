"""InfoNCE with any number of positives per patch (PixContrast; Xie et al., 2021)."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import UserError, check_choice, check_range
from dclfw.core.types import Pairs, Patches
from dclfw.losses.base import DenseLoss, per_anchor, ratio
from dclfw.losses.queue import Queue

InfoNCENegatives = Literal["image", "batch", "views", "queue"]

NO_NEGATIVES = (
    "InfoNCE has no negatives here: every patch is a positive of all others in its image, so the loss is always 0. "
    "Pair fewer patches, use another loss, or take negatives from other images. That is --model.negatives batch for "
    "InfoNCEContrast, and elsewhere an argument of the loss, as in --model.loss.negatives batch."
)

# The logit of a patch that takes no part. Finite, so that a row of them has a gradient of 0 and not NaN.
_ABSENT = -1e30


class InfoNCELoss(DenseLoss):
    """-log(sum_j w_ij e^(s_ij) / sum_k e^(s_ik)), where s is cosine / temperature and w is B over its row's maximum.

    The mean is over the anchors that have a positive, and then over the images that have one.

    Args:
        negatives: What k runs over besides the positives: the target patches of the same "image", or of the whole
            "batch" on all devices; for "views", the batch's targets and its other patches in the anchor's own view; or
            a "queue" of targets from earlier batches. With pairs across images, the batch is the whole pool.
        temperature: Divides the cosines.
        queue_size: The queue's length.
        queue_patches: How many random patches of each image enter the queue. By default, the image's mean enters.
    """

    def __init__(
        self,
        negatives: InfoNCENegatives = "image",
        temperature: float = 0.3,
        queue_size: int = 65536,
        queue_patches: int | None = None,
    ) -> None:
        super().__init__()
        check_choice("InfoNCE's negatives", negatives, ("image", "batch", "views", "queue"))
        check_range("temperature", temperature, open_low=True)
        check_range("queue_size", queue_size, 1)
        if queue_patches is not None:
            check_range("queue_patches", queue_patches, 1)
        self.negatives = negatives
        self.temperature = temperature
        self.queue_size = queue_size
        self.queue_patches = queue_patches
        self.queue: Queue | None = None
        self._has_had_negatives = False

    def build(self, dim: int) -> None:
        if self.negatives == "queue":
            self.queue = Queue(self.queue_size, dim)

    def update(self, targets: Sequence[Patches]) -> None:
        if self.queue is None:
            return
        for target in targets:
            features, valid = target.features, target.valid
            if self.queue_patches is None:
                self.queue.push((features * valid[..., None]).sum(dim=1), valid.any(dim=1))
            else:  # the same cells on every rank
                cells = torch.randperm(features.shape[1], device=features.device)[: self.queue_patches]
                self.queue.push(features[:, cells].flatten(0, 1), valid[:, cells].flatten())

    @property
    def needs_image_negatives(self) -> bool:
        return self.negatives == "image"

    @property
    def reads_own_view(self) -> bool:
        return self.negatives == "views"

    def compute(self, pairs: Pairs) -> Tensor:
        if self.negatives == "image":
            self._check_negatives(pairs)
        targets = F.normalize(pairs.target.features, dim=-1)
        of_batch = None
        if self.negatives in ("batch", "views") and not pairs.spans_images:
            of_batch = self._whole_batch(targets, pairs.target.valid)
        log_sums = per_anchor(lambda block: self._log_sums(block, targets, of_batch), pairs)
        positives, everything = log_sums.unbind(dim=-1)
        if self.reads_own_view and pairs.own_view is not None:
            everything = torch.logaddexp(everything, self._over_own_view(pairs.anchor, pairs.own_view))
        return ratio(*self.total(*_sum_over_images(everything - positives, pairs)))

    def _log_sums(self, pairs: Pairs, targets: Tensor, of_batch: tuple[Tensor, Tensor] | None) -> Tensor:
        """Return (N, M, 2): the logarithms of each anchor's sums over its positives, and over all that k runs over.

        Args:
            pairs: The anchors, and their rows of B.
            targets: (N, M', D), the targets at unit length.
            of_batch: What :meth:`_whole_batch` gives for them, if k runs over the whole batch.
        """
        anchors = F.normalize(pairs.anchor.features, dim=-1) / self.temperature
        logits = anchors @ targets.mT
        positives = _weighted_logsumexp(logits, _relative_weights(pairs))
        if self.negatives == "queue":
            assert self.queue is not None, "build() creates the queue"
            everything = torch.logaddexp(positives, self.queue.logsumexp(anchors))
        elif of_batch is None:
            everything = logits.masked_fill(~self._own_targets(pairs), _ABSENT).logsumexp(dim=-1)
        else:
            others, valid = of_batch
            everything = (anchors @ others.T).masked_fill(~valid, _ABSENT).logsumexp(dim=-1)
        return torch.stack([positives, everything], dim=-1)

    def _own_targets(self, pairs: Pairs) -> Tensor:
        """Return (N, M or 1, M'), True for those of the pairs' own targets that k runs over."""
        valid = pairs.target.valid[:, None]
        if pairs.spans_images and self.negatives == "image":
            return valid & (pairs.in_one_image() | (pairs.weights() > 0))
        return valid

    def _over_own_view(self, anchor: Patches, own_view: Patches) -> Tensor:
        """Return the logarithm of each anchor's sum over the batch's patches of its own view, but for itself."""
        others, valid = self._whole_batch(F.normalize(own_view.features, dim=-1), own_view.valid)
        logits = (F.normalize(anchor.features, dim=-1) / self.temperature).flatten(0, 1) @ others.T
        logits = logits.masked_fill(~valid, _ABSENT)
        first_of_rank = len(logits) * distributed.rank() if self.training else 0
        logits.diagonal(first_of_rank).fill_(_ABSENT)
        return logits.logsumexp(dim=-1).view(anchor.valid.shape)

    def collapsed(self, pairs: Pairs, length: float = 1.0) -> Tensor:
        if self.queue is None:
            return super().collapsed(pairs)
        positives = per_anchor(lambda block: _relative_weights(block).sum(dim=-1), pairs)
        return ratio(*_sum_over_images((self.queue_size / positives).log1p(), pairs))  # the queue would collapse too

    def _whole_batch(self, features: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return all patches of the batch as rows (R, D), and which are valid (R,). Training gathers all ranks'."""
        rows = features.flatten(0, 1)
        valid = valid.flatten()
        if self.training:
            return distributed.gather_rows(rows), distributed.gather_rows(valid.to(rows.dtype)) > 0
        return rows, valid

    def _check_negatives(self, pairs: Pairs) -> None:
        # Looking at B's values makes the host wait for the device, so look only until they have passed once.
        if not self._has_had_negatives and pairs.degrees().any():
            if not per_anchor(_has_a_negative, pairs).any():
                raise UserError(NO_NEGATIVES)
            self._has_had_negatives = True


def _weighted_logsumexp(logits: Tensor, weights: Tensor) -> Tensor:
    """Return log sum_j w_j e^(logit_j) over the last dimension."""
    is_positive = weights > 0
    if weights.requires_grad:  # the logarithm's gradient at 0 would be NaN, even in a branch that is not taken
        weights = torch.where(is_positive, weights, 1)
    return torch.where(is_positive, logits + weights.log(), _ABSENT).logsumexp(dim=-1)


def _relative_weights(pairs: Pairs) -> Tensor:
    """Return B (N, M, M') over each row's maximum."""
    weights = pairs.weights(torch.promote_types(pairs.anchor.features.dtype, torch.float32))
    return ratio(weights, weights.amax(dim=-1, keepdim=True))


def _has_a_negative(pairs: Pairs) -> Tensor:
    """Return (N, M), True for the anchors whose image has a valid target of less than their largest weight."""
    weights = pairs.weights()
    return (pairs.target.valid[:, None] & (weights < weights.amax(dim=-1, keepdim=True))).any(dim=-1)


def _sum_over_images(losses: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """Return the sum of each image's mean over its anchors with a positive, and the number of images with any."""
    paired = pairs.by_image(pairs.degrees(losses.dtype) > 0)
    per_image = ratio(torch.where(paired, pairs.by_image(losses), 0).sum(dim=1), paired.sum(dim=1))
    return per_image.sum(), paired.any(dim=1).sum().to(losses.dtype)
