"""A backbone as a plain PyTorch module."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import Values, for_model
from dclfw.data.files import decode
from dclfw.encoders.base import Encoder
from dclfw.weights.load import Checkpoint, Model, load_encoder

Images = Tensor | np.ndarray | Image.Image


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
        self.encoder, self.strides, self.channels = encoder, encoder.strides, encoder.channels
        self.training = encoder.training

    def forward(self, images: Images) -> Tensor:
        """Return the coarsest map that was trained: (N, D, h, w), or (D, h, w) for one image."""
        return self.maps(images)[-1]

    def maps(self, images: Images) -> tuple[Tensor, ...]:
        """Return one map for each of ``strides``."""
        is_batch, images = getattr(images, "ndim", 3) == 4, self._batch_of(images)
        if images.dtype == torch.uint8 and not (self.values and self.values.range and self.values.eight_bit):
            images = images / 255
        elif self.values is not None:
            images = self.values.pixels(images if images.is_floating_point() else images.float())
        elif not images.is_floating_point():
            raise UserError(f"The images are {images.dtype}. Give uint8, or floating point from 0 to 1.")
        images = images.expand(-1, self.encoder.in_channels, -1, -1) if images.shape[1] == 1 else images
        maps = self.encoder._run(self.encoder.standardize(images))[0]
        return maps if is_batch else tuple(own[0] for own in maps)

    def _batch_of(self, images: Images) -> Tensor:
        """Return a picture, an array or one tensor as (N, C, H, W), with its numbers as they are."""
        channels = self.encoder.in_channels
        if isinstance(images, Image.Image):
            raster = decode.raster_of(images)
            images = raster.numbers if len(raster.numbers) == channels else raster.numbers[:3]
        if not isinstance(images, Tensor | np.ndarray) or images.ndim not in (2, 3, 4):
            found = f"the shape {tuple(images.shape)}" if hasattr(images, "shape") else f"a {type(images).__name__}"
            raise UserError(
                f"A backbone takes a PIL image, or an array or tensor of one image or a batch, not {found}."
            )
        if isinstance(images, np.ndarray):
            images = torch.from_numpy(images.astype(images.dtype.newbyteorder("="), order="C"))
        batch = images[(None,) * (4 - images.dim())].to(self.encoder.mean.device)
        if batch.shape[1] not in (1, 3, 4, channels) and batch.shape[3] in (1, 3, 4, channels):
            batch = batch.movedim(3, 1)
        if (batch.shape[1], batch.dtype) == (4, torch.uint8) and channels != 4:  # alpha
            batch = batch[:, :3]
        batch = batch.to(self.encoder.mean.dtype) if batch.dtype == torch.float64 else batch
        return for_model(batch, 1) if (batch.shape[1], channels) == (3, 1) else batch


def load_backbone(
    model: Model, *, arch: str | nn.Module | None = None, checkpoint: Checkpoint = "last", teacher: bool = False
) -> Backbone:
    """Load the backbone of a run, a checkpoint, an export, another project's file or a timm name, in eval mode.

    Args:
        model: Where the weights are.
        arch: The timm name of a file's architecture, or a network of it to copy, where the file does not tell it.
        checkpoint: Which checkpoint of a run directory.
        teacher: Whether to take the teacher in place of the student.
    """
    encoder = load_encoder(model, arch=arch, checkpoint=checkpoint, teacher=teacher).encoder
    for name, parameter in encoder.named_parameters():
        if not name.startswith("model."):  # no map depends on it, and DDP refuses parameters that get no gradient
            parameter.requires_grad_(False)
    return Backbone(encoder, encoder.values)
