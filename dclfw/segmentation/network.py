"""A trained segmentation as one network from pixels to probabilities, and as a head of ``predict``."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.geometry import IGNORE
from dclfw.core.labels import resized_labels
from dclfw.core.pixel_values import filled, for_model
from dclfw.data.source import ImageSource, as_float
from dclfw.encoders.base import Encoder
from dclfw.features.extraction import FeatureExtractor
from dclfw.features.tiles import Tiling, blended_tiles
from dclfw.prediction.pixels import Prediction, decided, places_of, rows_at
from dclfw.segmentation.pieces import USUAL_SIZE
from dclfw.segmentation.unet import UNet

LEAST_SIDE = 32
"""A smaller image is enlarged to so many pixels, which is the coarsest stride."""

_TILE_PIECES = 1.5  # a tile's sides, in those of a training piece
_TINY = 1e-12


class Plan(NamedTuple):
    """What the training images have decided about a network."""

    classes: Sequence[int]
    """The masks' value for each of the logits."""
    scale: float
    """By how much images are enlarged for the network."""
    piece: Sequence[int]
    """The height and width of a training piece, at that scale."""
    cell: float | None = None
    """The side of a frozen patch at that scale, if there is a frozen model."""
    bands: Sequence[int] | None = None
    """The bands that the frozen model gets."""

    @classmethod
    def of(cls, record: Any) -> "Plan":
        """Rebuild what ``_asdict`` gave."""
        try:
            return cls(**record)
        except TypeError as error:
            raise UserError(f"The plan of the segmentation is damaged: {error}. Use another checkpoint.") from error


class MaskNetwork(nn.Module):
    """Gives the logits (N, classes, H, W) of images (N, C, H, W) from 0 to 1, of any size."""

    def __init__(self, encoder: Encoder, decoder: UNet, frozen: Encoder | None, plan: Plan) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.frozen = frozen
        self.plan = plan
        self.training = decoder.training

    def forward(self, images: Tensor) -> Tensor:
        scaled = _resized(images, self.plan.scale, LEAST_SIDE)
        return (F.interpolate(self.probabilities(scaled), images.shape[2:], mode="bilinear") + _TINY).log()

    def probabilities(self, images: Tensor) -> Tensor:
        """Return the probabilities (N, classes, H, W) of images that are at the plan's scale."""
        maps, _ = self.encoder.run_backbone(self.encoder.standardize(images))
        frozen = self._frozen_maps(images)
        probabilities = self.decoder(images, maps, frozen).float().softmax(dim=1)
        if frozen is None or self.decoder.linear is None:
            return probabilities
        return self.decoder.linear.mixed_into(probabilities, images, frozen, self.decoder.linear_share)

    def _frozen_maps(self, images: Tensor) -> Tensor | None:
        if self.frozen is None or self.plan.cell is None:
            return None
        level = self.frozen.level_near(16)
        shown = for_model(images, self.frozen.in_channels, self.plan.bands)
        enlarged = _resized(shown, 1 / self.plan.cell, 2, self.frozen.strides[level])
        return self.frozen.run_backbone(self.frozen.standardize(enlarged))[0][level]


def _resized(images: Tensor, factor: float, least: int, times: int = 1) -> Tensor:
    """Return images whose sides are multiplied by ``factor``, made whole and at least ``least``, and then ``times``."""
    size: list[Any] = [times * torch.sym_max(least, round(side * factor)) for side in images.shape[2:]]
    return F.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)


class NetworkHead:
    """Applies a network to an image of any size, which goes through it in tiles if it is large."""

    def __init__(self, network: MaskNetwork) -> None:
        self.network = network
        self.classes = torch.tensor(network.plan.classes)
        self.tilings = [Tiling(16 / network.plan.scale)]
        """The patches of stride 16, by which the images' scale is judged."""

    def predict(self, encoder: Encoder, image: Tensor, scale: float = 1) -> Prediction:
        """Return the classes of an image (C, H, W), which is enlarged by ``scale`` first. The encoder is its own."""
        plan = self.network.plan
        _, height, width = image.shape
        rows, cols = (max(LEAST_SIDE, round(side * plan.scale * scale)) for side in (height, width))
        tile_rows, tile_cols = (round(_TILE_PIECES * side) for side in plan.piece)
        extractor = FeatureExtractor(self.network.probabilities, encoder.mean.device)
        found = blended_tiles(extractor, image, (rows, cols), (tile_rows, tile_cols), 1, LEAST_SIDE)
        return decided(lambda strip: rows_at(found, places_of(strip, height, rows), width), self.classes, height, width)


def predicted_and_true(head: NetworkHead, source: ImageSource, index: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return a labelled image (C, H, W), its predicted classes and its true ones. Pixels without data are ignored."""
    decoded = source.picture(index).decode(1)
    image, labels = filled(decoded), source.labels(index)
    if image is not decoded:
        labels = labels.masked_fill(decoded.isnan().any(dim=0), IGNORE)
    return image, head.predict(head.network.encoder, image).labels, labels


def shown_small(image: Tensor, labels: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return an image (C, H, W), its labels and its predicted classes at the size of a picture's tile."""
    small = F.interpolate(as_float(image)[None], USUAL_SIZE, mode="area")[0]
    return small, resized_labels(labels, USUAL_SIZE), resized_labels(predicted, USUAL_SIZE)
