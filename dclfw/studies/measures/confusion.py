"""Two variants of the patch confusion rate (PCR), which show why it rises with mIoU."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.core import geometry


def confusion_beyond(maps: Sequence[Tensor], reach: int) -> float:
    """Return the PCR of maps (D, h, w) if patches within ``reach`` rows and columns of each other do not count."""
    if not all(features.isfinite().all() for features in maps):
        return math.nan
    _, is_confused = _neighbors(maps, reach)
    return float(is_confused.double().mean())


def harmless_share(maps: Sequence[Tensor], masks: Sequence[Tensor]) -> float:
    """Of the patches that PCR counts as confused, return the share whose nearest patch has their own class."""
    nearest, is_confused = _neighbors(maps, 0)
    labels = torch.cat([_patch_labels(mask, features) for mask, features in zip(masks, maps, strict=True)])
    counted = is_confused & (labels >= 0) & (labels[nearest] >= 0)
    return float((labels == labels[nearest])[counted].double().mean())


def _patch_labels(mask: Tensor, features: Tensor) -> Tensor:
    """Return the class of the mask (H, W) that covers most of each patch of the map (D, h, w)."""
    whole_image = torch.tensor([[0.0, 0, 1, 1]])
    boxes = geometry.cell_boxes(whole_image, (features.shape[1], features.shape[2]))
    return geometry.majority_labels(mask[None], boxes)[0]


def _neighbors(maps: Sequence[Tensor], reach: int) -> tuple[Tensor, Tensor]:
    """Return the index of each patch's nearest patch beyond ``reach``, and whether that one is in the same image."""
    images = [F.normalize(features.flatten(1).T.float(), dim=1) for features in maps]
    all_patches = torch.cat(images)
    nearest_by_image = []
    start = 0
    for features, patches in zip(maps, images, strict=True):
        places = torch.cartesian_prod(*(torch.arange(side, device=patches.device) for side in features.shape[1:]))
        is_within_reach = (places[:, None] - places).abs().amax(dim=2) <= reach
        cosines = patches @ all_patches.T
        cosines[:, start : start + len(patches)].masked_fill_(is_within_reach, -math.inf)
        nearest_by_image.append(cosines.argmax(dim=1).cpu())
        start += len(patches)
    nearest = torch.cat(nearest_by_image)
    image_of = torch.repeat_interleave(torch.tensor([len(patches) for patches in images]))
    return nearest, image_of[nearest] == image_of
