"""``DenseContrast`` with its main loss chosen. Every other argument is the same."""

from typing import Any

from torch import nn

from dclfw.encoders.base import Encoder
from dclfw.losses.infonce import InfoNCELoss, InfoNCENegatives
from dclfw.losses.mse import MSELoss
from dclfw.losses.spectral import Normalization, SpectralLoss, SpectralNegatives
from dclfw.modules.dense_contrast import DenseContrast


class SpectralContrast(DenseContrast):
    """Dense contrast with the spectral loss, -2 E[u . u+] + mu E[(u . u')^2].

    Args:
        negatives: Patches of the same "image", or of the whole "batch" on all devices.
        mu: The weight of the repulsion.
        normalize: Whether projections are put on the unit "sphere", kept within the unit "ball", or left as they are.
        exclude_positives: Whether to leave the positives out of the negatives.
    """

    preset = ("loss",)

    def __init__(
        self,
        encoder: Encoder | nn.Module | None = None,
        *,
        negatives: SpectralNegatives = "batch",
        mu: float = 1.0,
        normalize: Normalization = "sphere",
        exclude_positives: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder=encoder, loss=SpectralLoss(negatives, mu, normalize, exclude_positives), **kwargs)


class InfoNCEContrast(DenseContrast):
    """Dense contrast with the InfoNCE loss.

    Args:
        negatives: Patches of the same "image", of the whole "batch" on all devices, of both of its "views", or in a
            "queue".
        temperature: Divides the cosines.
        queue_size: The queue's length.
        queue_patches: How many random patches of each image enter the queue. By default their mean does.
    """

    preset = ("loss",)

    def __init__(
        self,
        encoder: Encoder | nn.Module | None = None,
        *,
        negatives: InfoNCENegatives = "image",
        temperature: float = 0.3,
        queue_size: int = 65536,
        queue_patches: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder=encoder, loss=InfoNCELoss(negatives, temperature, queue_size, queue_patches), **kwargs)


class MSEContrast(DenseContrast):
    """Dense matching without negatives. Give it a teacher or a predictor, or the features collapse."""

    preset = ("loss",)

    def __init__(self, encoder: Encoder | nn.Module | None = None, **kwargs: Any) -> None:
        super().__init__(encoder=encoder, loss=MSELoss(), **kwargs)
