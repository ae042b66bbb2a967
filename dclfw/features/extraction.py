"""The one loop that turns images into a frozen network's features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import for_model
from dclfw.core.types import Batch, View
from dclfw.data.files.skipped import Skipped
from dclfw.data.loading.pieces import MASKS
from dclfw.encoders.base import Encoder

FeatureMap = Callable[[Tensor], Tensor]
"""Gives the features (N, D, h, w) of images (N, C, H, W) from 0 to 1."""


class EncodedBatch(NamedTuple):
    """The first view of a batch, with its features. Only the features are on the extractor's device."""

    ids: Tensor
    """(N,), each image's index in its set."""
    images: Tensor
    """(N, C, H, W)."""
    boxes: Tensor
    """(N, 4), the part of each source image that the view shows."""
    labels: Tensor | None
    """(N, H, W), over the whole source images."""
    features: Tensor
    """(N, D, h, w)."""
    masks: Tensor | None = None
    """(N, K, 2), the ``packed`` masks, if the labels are only a small copy of them."""


@dataclass(frozen=True)
class FeatureExtractor:
    """Runs a network without gradients, on images that it first brings into the form that the network takes.

    The caller chooses the network's mode, which is usually eval.

    Args:
        feature_map: The network, which is already on ``device``.
        device: Where the features are computed.
        dtype: The number type that the network takes. By default, the images keep theirs.
        channels: The number of channels that the network takes. By default, the images keep theirs.
        bands: The bands, counted from 1, that a network of three ``channels`` gets.
        autocast: Gives the context for mixed precision.
    """

    feature_map: FeatureMap
    device: torch.device | str
    dtype: torch.dtype | None = None
    channels: int | None = None
    bands: Sequence[int] | None = None
    autocast: Callable[[], AbstractContextManager[object]] = nullcontext

    @classmethod
    def for_any_images(
        cls, encoder: Encoder, device: torch.device | str, bands: Sequence[int] | None = None, stride: int = 16
    ) -> "FeatureExtractor":
        """Move an encoder to ``device``, and return an extractor that fits the images' channels to that encoder."""
        feature_map = partial(encoder.to(device).feature_map, stride=stride)
        return cls(feature_map, device, channels=encoder.in_channels, bands=bands)

    @torch.no_grad()
    def features_of(self, images: Tensor) -> Tensor:
        """Return the features (N, D, h, w) of images (N, C, H, W) from 0 to 1."""
        images = images.to(self.device, self.dtype)
        if self.channels is not None:
            images = for_model(images, self.channels, self.bands)
        with self.autocast():
            return self.feature_map(images)

    def encode(self, batches: Iterable[Batch], skipped: Skipped | None = None) -> Iterator[EncodedBatch]:
        """Yield the features of one batch at a time, so that a consumer keeps only what it needs.

        A batch that holds no image of its own is left out. ``skipped`` is told of the files that could not be read.
        """
        for batch in batches:
            if skipped is not None:
                skipped.add(batch.skipped)
            is_filler = batch.ids[0] < 0
            if not is_filler:
                view = batch.views[0]
                masks = (batch.extras or {}).get(MASKS)
                features = self.features_of(view.images)
                yield EncodedBatch(batch.ids, view.images, view.boxes, batch.labels, features, masks)


def whole_image_batch(images: Tensor, ids: Tensor, labels: Tensor | None = None) -> Batch:
    """Return whole images (N, C, H, W) as a batch of one view."""
    boxes = torch.tensor([0.0, 0, 1, 1]).expand(len(images), 4)
    return Batch((View(images, boxes),), ids, labels)


def check_finite(features: Tensor) -> None:
    """Refuse the features of an encoder whose training has diverged."""
    if not features.isfinite().all():
        raise UserError("The encoder's features are not finite: its training diverged. Use an earlier checkpoint.")
