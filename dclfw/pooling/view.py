"""``pool: view``, which makes a term compare whole views."""

import torch

from dclfw.core.types import Pairs, Patches
from dclfw.pooling.base import Pooling
from dclfw.samplers.pooled import whole_view


class ViewPooling(Pooling):
    """Average each side's outputs over the view's valid patches, after the heads."""

    whole_images = True

    def for_strategy(self, patches: Patches) -> Patches:
        return _mean(patches)

    def finish(self, pairs: Pairs) -> Pairs:
        return pairs._replace(anchor=_mean(pairs.anchor), target=_mean(pairs.target), mixing=None)


def _mean(patches: Patches) -> Patches:
    """Return the mean of each image's valid patches as one patch, which is invalid if the image has none."""
    if patches.view is None:
        return patches
    features, valid = patches.features, patches.valid
    sums = (features * valid[..., None]).sum(dim=1, dtype=torch.promote_types(features.dtype, torch.float32))
    means = sums / valid.sum(dim=1, keepdim=True).clamp(min=1)
    pooled = whole_view(means.to(features.dtype), patches.view)
    return pooled._replace(valid=valid.any(dim=1, keepdim=True), progress=patches.progress)
