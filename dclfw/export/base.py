"""The base class of the export formats."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from dclfw.weights.architecture import resnet_name
from dclfw.weights.backbone import Backbone
from dclfw.weights.load import Loaded
from dclfw.weights.stored import own_parts


class Format:
    """Writes one model's files, and computes with what it wrote. The constructor refuses a model that does not fit.

    Args:
        loaded: The model.
        out: Where the files will be in the end.
    """

    standardizes: ClassVar[bool] = False
    """Whether the exported model standardizes its input itself."""

    def __init__(self, loaded: Loaded, out: Path) -> None:
        self.loaded = loaded
        self.out = out
        encoder = loaded.encoder
        self.encoder = encoder
        self.architecture = encoder.architecture or resnet_name(encoder.model.state_dict()) or encoder.name
        self.size = tuple(encoder.input_size)
        self.any_size = encoder.any_size
        self.left_out = own_parts(encoder.state_dict())
        """The parts of the encoder that the format has no place for."""
        self.mean: list[float] = _decimals(self.encoder.mean)
        self.std: list[float] = _decimals(self.encoder.std)

    def weights(self) -> dict[str, Tensor]:
        """Return the network's tensors, without the classifier that a user's own ResNet may still have."""
        return {key: value for key, value in self.encoder.model.state_dict().items() if not key.startswith("fc.")}

    def write(self, directory: Path, images: Tensor) -> None:
        """Write the files into an empty directory. ``images`` are an example of the input."""
        raise NotImplementedError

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
