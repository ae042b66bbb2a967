"""The base class of the export formats."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import EIGHT_BIT_WHITE
from dclfw.encoders.input_note import InputNote
from dclfw.encoders.pass_through import largest_parts, pass_through
from dclfw.export.own_numbers import OwnNumbers
from dclfw.weights.architecture import resnet_name
from dclfw.weights.backbone import Backbone
from dclfw.weights.load import Loaded
from dclfw.weights.stored import own_parts
from dclfw.weights.trained_layers import unfit_for_export


class Format:
    """Writes one model's files, and computes with what it wrote. The constructor refuses a model that does not fit.

    Args:
        loaded: The model.
        out: Where the files will be in the end.
    """

    standardizes: ClassVar[bool] = False
    """Whether the exported model applies the value range, the mean and the std itself."""

    holds_head: ClassVar[bool] = False
    """Whether the exported model can include the head of a ``frozen`` run."""

    def __init__(self, loaded: Loaded, out: Path) -> None:
        if loaded.encoder.head is not None and not self.holds_head:
            raise UserError(
                "This run's result is a head on a frozen model, which that format has no place for. Use --format onnx, "
                "or dclfw.load_backbone in Python."
            )
        self.loaded = loaded
        self.out = out
        encoder = loaded.encoder
        self.encoder = encoder
        self.architecture = encoder.architecture or resnet_name(encoder.model.state_dict()) or encoder.name
        self.size = tuple(encoder.input_size)
        self.any_size = encoder.any_size
        self.left_out = [part for part in own_parts(encoder.state_dict()) if encoder.head is None or part != "head"]
        """The parts of the encoder that the format has no place for, and the untrained stages that it does without."""
        self.passes_through: list[str] = []
        """The untrained parts that the format needs, which are set to hand their input on."""
        self.mean: list[float] = _decimals(self.encoder.mean)
        self.std: list[float] = _decimals(self.encoder.std)
        self.own_numbers = OwnNumbers.of(encoder.values, self.mean, self.std)

    @cached_property
    def untrained(self) -> list[str]:
        """The names of the parameters that the other library must not compute with."""
        return unfit_for_export(self.encoder, self.loaded.stored)

    def hand_on_untrained(self, network: nn.Module) -> None:
        """Set the untrained layers of the format's own copy of the network to hand their input on."""
        pass_through(network, self.untrained, self.encoder)
        self.passes_through = largest_parts(network, self.untrained)

    @property
    def is_divided_by_255(self) -> bool:
        """Whether the images are 8-bit files, which a library's transform divides by 255. It leaves others alone."""
        values = self.encoder.values
        return values is None or self.own_numbers is None or (values.eight_bit and values.white == EIGHT_BIT_WHITE)

    def preprocessing(self) -> dict[str, Any]:
        """Return the ``mean`` and ``std`` for a library's config, with the value range folded into them."""
        if self.own_numbers is None or self.encoder.values is None:
            return {"mean": self.mean, "std": self.std}
        divisor = EIGHT_BIT_WHITE if self.is_divided_by_255 else 1
        return {
            "mean": [mean / divisor for mean in self.own_numbers.mean],
            "std": [std / divisor for std in self.own_numbers.std],
            "description": str(InputNote(self.encoder.values, self.mean, self.std)),
        }

    def as_numbers(self, images: Tensor) -> Tensor:
        """Return the files' own numbers that pixels from 0 to 1 stand for. Without a range they stay as they are."""
        if self.own_numbers is None:
            return images
        low, high = torch.tensor([self.own_numbers.low, self.own_numbers.high])[..., None, None]
        return low + images * (high - low)

    def weights(self) -> dict[str, Tensor]:
        """Return the network's tensors, without the classifier that a user's own ResNet may still have."""
        return {key: value for key, value in self.encoder.model.state_dict().items() if not key.startswith("fc.")}

    def write(self, directory: Path) -> None:
        """Write the files into an empty directory."""
        raise NotImplementedError

    def images_to_check(self) -> list[Tensor]:
        """Return the batches on which the export must compute what the encoder does."""
        return [self.random_images(3, (96, 160) if self.any_size else self.size)]

    def random_images(self, count: int, size: Sequence[int]) -> Tensor:
        """Return images (N, C, H, W) from 0 to 1, the same every time."""
        return torch.rand(count, self.encoder.in_channels, *size, generator=torch.Generator().manual_seed(0))

    def settle_for_one_size(self) -> bool:
        """After a failure, give up all sizes but the encoder's own if that may help. Tell whether to try again."""
        return False

    def reload(self, directory: Path, images: Tensor) -> Sequence[Tensor]:
        """Load the files in ``directory``, and return what they compute from images (N, C, H, W) from 0 to 1."""
        raise NotImplementedError

    def expected(self, images: Tensor) -> Sequence[Tensor]:
        """Return what :meth:`reload` must give."""
        return Backbone(self.encoder).maps(images)

    def usage(self) -> str:
        """Return a line that tells the user how to load the export."""
        raise NotImplementedError


def _decimals(values: Tensor) -> list[float]:
    """Return the shortest decimals that give these float32 values: 0.485 and not 0.48500001430511475."""
    return [float(str(value)) for value in values.flatten().numpy()]
