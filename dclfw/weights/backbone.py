"""A backbone as a plain PyTorch module."""

from torch import Tensor, nn

from dclfw.encoders.base import Encoder
from dclfw.values import Values
from dclfw.weights.load import Checkpoint, Model, load_encoder


class Backbone(nn.Module):
    """Takes images (N, C, H, W) from 0 to 1, standardizes them as in training, and gives feature maps.

    ``strides`` and ``channels`` describe the maps, from fine to coarse. ``encoder.model`` is the network itself.
    With ``values``, as after training on scientific images, it takes the files' own numbers.
    """

    def __init__(self, encoder: Encoder, values: Values | None = None) -> None:
        super().__init__()
        self.values = values
        self.encoder, self.strides, self.channels = encoder, encoder.strides, encoder.channels
        self.training = encoder.training

    def forward(self, images: Tensor) -> Tensor:
        """The coarsest map (N, D, h, w) that was trained."""
        return self.maps(images)[-1]

    def maps(self, images: Tensor) -> tuple[Tensor, ...]:
        """One map for each of ``strides``."""
        if self.values is not None:
            images = self.values.pixels(images.float() if not images.is_floating_point() else images)
            images = images.expand(-1, self.encoder.in_channels, -1, -1) if images.shape[1] == 1 else images
        return self.encoder._run(self.encoder.standardize(images))[0]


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
