"""A backbone as a plain PyTorch module."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import Values, for_model
from dclfw.data.files import pictures
from dclfw.encoders.base import Encoder
from dclfw.weights.choice import Checkpoint
from dclfw.weights.load import Model, load_encoder

Images = Tensor | np.ndarray | Image.Image

_WHAT_IT_TAKES = "A backbone takes a PIL image, or an array or tensor of one image or a batch"


class Backbone(nn.Module):
    """Takes images, standardizes them as in training, and gives feature maps.

    Images are a batch (N, C, H, W), or one PIL image, array or tensor, whose maps then have no batch dimension either.
    An array may have its channels last. Pixels are uint8, or floating point from 0 to 1. With ``values``, as after
    training on scientific images, they are the files' own numbers.

    ``strides`` and ``channels`` describe the maps, from fine to coarse. ``encoder.model`` is the network itself.
    """

    def __init__(self, encoder: Encoder, values: Values | None = None) -> None:
        super().__init__()
        self.values = values
        self.encoder = encoder
        self.strides = encoder.strides
        self.channels = encoder.channels
        self.training = encoder.training

    def forward(self, images: Images) -> Tensor:
        """Return the coarsest map that was trained: (N, D, h, w), or (D, h, w) for one image."""
        return self.maps(images)[-1]

    def maps(self, images: Images) -> tuple[Tensor, ...]:
        """Return one map for each of ``strides``."""
        tensor = self._as_tensor(images)
        pixels = self._from_0_to_1(self._as_batch(tensor))
        if pixels.shape[1] == 1:
            pixels = pixels.expand(-1, self.encoder.in_channels, -1, -1)
        maps, _ = self.encoder.run_backbone(self.encoder.standardize(pixels))
        if tensor.dim() == 4:
            return maps
        return tuple(level[0] for level in maps)

    def _as_tensor(self, images: Images) -> Tensor:
        """Return a picture, an array or a tensor as a tensor on the encoder's device, with its numbers as they are."""
        if isinstance(images, Image.Image):
            numbers = pictures.raster_of(images).numbers
            images = numbers if len(numbers) == self.encoder.in_channels else numbers[:3]
        if not isinstance(images, Tensor | np.ndarray):
            raise UserError(f"{_WHAT_IT_TAKES}, not a {type(images).__name__}.")
        if images.ndim not in (2, 3, 4):
            raise UserError(f"{_WHAT_IT_TAKES}, not the shape {tuple(images.shape)}.")
        if isinstance(images, np.ndarray):  # torch takes neither another byte order nor negative strides
            images = torch.from_numpy(images.astype(images.dtype.newbyteorder("="), order="C"))
        return images.to(self.encoder.mean.device)

    def _as_batch(self, images: Tensor) -> Tensor:
        """Return one image or a batch, with its channels first or last, as (N, C, H, W)."""
        while images.dim() < 4:
            images = images[None]
        channels = self.encoder.in_channels
        plausible_channels = (1, 3, 4, channels)
        if images.shape[1] not in plausible_channels and images.shape[3] in plausible_channels:
            images = images.movedim(3, 1)
        has_alpha = images.shape[1] == 4 and images.dtype == torch.uint8 and channels != 4
        if has_alpha:
            images = images[:, :3]
        if images.dtype == torch.float64:
            images = images.to(self.encoder.mean.dtype)
        if images.shape[1] == 3 and channels == 1:
            images = for_model(images, 1)
        return images

    def _from_0_to_1(self, images: Tensor) -> Tensor:
        """Return the pixels that these numbers stand for."""
        bytes_have_a_range = self.values is not None and self.values.range and self.values.eight_bit
        if images.dtype == torch.uint8 and not bytes_have_a_range:
            return images / 255
        if self.values is not None:
            return self.values.pixels(images if images.is_floating_point() else images.float())
        if not images.is_floating_point():
            raise UserError(f"The images are {images.dtype}. Give uint8, or floating point from 0 to 1.")
        return images


def load_backbone(
    model: Model, *, arch: str | nn.Module | None = None, checkpoint: Checkpoint = "auto", teacher: bool = False
) -> Backbone:
    """Load the backbone of a run, a checkpoint, an export, another project's file or a timm name, in eval mode.

    Args:
        model: Where the weights are.
        arch: The timm name of a file's architecture, or a network of it to copy, where the file does not tell it.
        checkpoint: Which checkpoint of a run directory: "last", "best", or by default the last unless the run has
            measured it as worse than its start or clearly worse than its best.
        teacher: Whether to take the teacher in place of the student.
    """
    encoder = load_encoder(model, arch=arch, checkpoint=checkpoint, teacher=teacher).encoder
    for name, parameter in encoder.named_parameters():
        if not name.startswith("model."):  # no map depends on it, and DDP refuses parameters that get no gradient
            parameter.requires_grad_(False)
    return Backbone(encoder, encoder.values)
