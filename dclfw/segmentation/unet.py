"""The decoder: a U-Net on any encoder's maps, which also reads a frozen model's."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base.errors import UserError, check_range, optional
from dclfw.core.component import Component
from dclfw.encoders.base import Encoder
from dclfw.segmentation.linear import LinearPart

_DEEPEST = 5  # a level's stride is 2 to the power of its number
_READING_LEVELS = (3, 4)
_STEM_WIDTH = 16


class UNet(Component, nn.Module):
    """The U-Net decoder of ``segmentation_models_pytorch``, from an encoder's maps to the logits of the classes.

    A stride that the encoder has no map at, as a ViT has none below its patches, gets one from the pixels. A frozen
    model's features are added to the maps at strides 8 and 16, and to the logits.

    Args:
        widths: The channels of its five blocks, from coarse to fine. An encoder that ends at stride 16 takes four.
        dropout: The share of the frozen channels that is dropped in training.
        linear_share: How much a linear classifier on the frozen features counts in the prediction. Above a half, it
            can erase a thin thing that the U-Net is sure of.
    """

    def __init__(
        self, widths: Sequence[int] = (128, 64, 32, 16, 16), dropout: float = 0.3, linear_share: float = 0.4
    ) -> None:
        super().__init__()
        if len(widths) != _DEEPEST:
            raise UserError(f"A UNet needs {_DEEPEST} widths, not {len(widths)}.")
        check_range("Each of a UNet's widths", min(widths), 1)
        check_range("A UNet's dropout", dropout, 0, 1)
        check_range("A UNet's linear_share", linear_share, 0, 1)
        self.widths = widths
        self.dropout = dropout
        self.linear_share = linear_share
        self.places: dict[int, int] = {}
        """The place of the encoder's map, by each level that has one."""

    def build(self, encoder: Encoder, classes: int, frozen_width: int | None) -> None:
        """Create the layers for an encoder and so many classes, and for frozen features if they have a width."""
        smp = optional("segmentation_models_pytorch", "segment", "A U-Net")
        places = {round(math.log2(stride)): place for place, stride in enumerate(encoder.strides)}
        self.places = {level: place for level, place in places.items() if 1 <= level <= _DEEPEST}
        if not self.places:
            raise UserError(f"A U-Net needs a map at a stride from 2 to 32, and {encoder.name} has {encoder.strides}.")
        levels = range(1, max(self.places) + 1)
        channels = dict.fromkeys(levels, _STEM_WIDTH)
        channels |= {level: encoder.channels[place] for level, place in self.places.items()}
        missing = [level for level in levels if level not in self.places]
        self.stems = nn.ModuleDict({str(level): _stem(encoder.in_channels) for level in missing})
        widths = self.widths[: len(levels)]
        self.blocks = smp.decoders.unet.decoder.UnetDecoder([0, *channels.values()], widths, len(levels))
        self.classifier = nn.Conv2d(widths[-1], classes, 3, padding=1)
        self.linear: LinearPart | None = None
        if frozen_width is not None:
            self._reading_levels = [level for level in _READING_LEVELS if level in levels]
            self._reading_widths = [*(channels[level] for level in self._reading_levels), classes]
            self.reader = nn.Conv2d(frozen_width, sum(self._reading_widths), 1)
            self.linear = LinearPart(frozen_width, classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, maps: Sequence[Tensor], frozen: Tensor | None) -> Tensor:
        """Return the logits (N, classes, H, W) of images (N, C, H, W), given their maps and the frozen one."""
        by_level = {level: maps[place] for level, place in self.places.items()}
        for name, stem in self.stems.items():
            by_level[int(name)] = stem(F.avg_pool2d(images - 0.5, 2 ** int(name)))
        to_logits = None
        if self.linear is not None:
            assert frozen is not None
            kept = F.dropout2d(self.linear.standardized(frozen), self.dropout, self.training)
            *to_maps, to_logits = self.reader(kept).split(self._reading_widths, dim=1)
            for level, added in zip(self._reading_levels, to_maps, strict=True):
                by_level[level] = by_level[level] + _like(added, by_level[level])
        logits = self.classifier(self.blocks([images, *(by_level[level] for level in sorted(by_level))]))
        return logits if to_logits is None else logits + _like(to_logits, logits)


def _stem(channels: int) -> nn.Module:
    convolution = nn.Conv2d(channels, _STEM_WIDTH, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_STEM_WIDTH), nn.ReLU())


def _like(maps: Tensor, other: Tensor) -> Tensor:
    return F.interpolate(maps, other.shape[2:], mode="bilinear")
