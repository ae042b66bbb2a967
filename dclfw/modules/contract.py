"""What the engine and the callbacks need from a LightningModule.

Nothing here speaks of an optimizer, of terms or of pairs, so a module that is solved in closed form can fulfil it, and
so can one that trains a decoder on labels.
"""

from typing import TYPE_CHECKING, NamedTuple, NotRequired, Protocol, TypedDict, runtime_checkable

from torch import Tensor

from dclfw.core.types import Pairs
from dclfw.encoders.base import Encoder


class StepOutput(TypedDict):
    """The result of a step, which is all that callbacks read of it. A monitor skips a step that lacks its keys."""

    loss: Tensor
    """The weighted sum of the terms."""
    losses: dict[str, Tensor]
    """Each term's loss, before its weight."""
    ids: Tensor
    """(N,), the batch's sample ids."""
    finite: NotRequired[Tensor]
    """In training: (N,), whether each image's projections are finite."""
    pairs: NotRequired[dict[str, Pairs]]
    """In eval mode: each term's first view pair."""
    features: NotRequired[Tensor]
    """In eval mode: (N, D, H, W), the student's last map of the first view."""
    labels: NotRequired[Tensor | None]
    """In eval mode: the batch's labels."""
    frozen: NotRequired[Pairs | None]
    """In eval mode: the main term's pairs with the features of a frozen model, if the module has one."""
    collapsed_loss: NotRequired[Tensor]
    """In eval mode: the loss if every projection were the same vector."""


class MeasuredPairs(NamedTuple):
    """One strategy's pairs of a monitor batch, as a ``StepOutput`` holds them."""

    pairs: Pairs
    frozen: Pairs | None


@runtime_checkable
class HasFeatureMap(Protocol):
    """A module whose features can be probed. That is all that the probe and the agreement ask of a user's own."""

    def feature_map(self, images: Tensor) -> Tensor:
        """Return the features (N, D, h, w) of images (N, C, H, W) from 0 to 1."""


@runtime_checkable
class RunModule(HasFeatureMap, Protocol):
    """A module that the engine can start, resume and judge. Its steps return a ``StepOutput``.

    Its checkpoints have the entry "dclfw" that ``storage.checkpoint`` describes. The tensors of a moving average are
    named ``teacher_NAME`` or ``OWNER.teacher.NAME``. A module without an optimizer returns None from
    ``configure_optimizers`` and does nothing in ``backward``. It keeps automatic optimization, because checkpoints go
    by ``global_step``.
    """

    if TYPE_CHECKING:  # from Python 3.12 on, isinstance does not see the submodules of an nn.Module
        encoder: Encoder
        """The backbone that the run stands for. It knows its value range, and whether it began as trained weights."""

    def fit_to(self, data: object) -> None:
        """Make the networks take a datamodule's channels, and agree with it on the images' value range."""

    def start_from(self, weights: str) -> str:
        """Take the backbone of any MODEL as the start, and say what was loaded."""

    def check_branch(self) -> None:
        """Refuse to begin a new run from another run's checkpoint, if that would fit nothing."""

    def compile_encoders(self) -> None:
        """Run the encoders through ``torch.compile``."""

    def networks(self) -> dict[str, Encoder]:
        """Return every encoder that has a part in the training, by words for that part, such as "the teacher"."""

    def parts(self) -> list[object]:
        """Return all objects whose code shapes the training, so that a resumed run notices an edited plugin."""

    def risk_to_start(self) -> str | None:
        """Say what in the settings is likely to harm pretrained weights, if anything. Training has begun."""

    def likely_harm(self) -> str:
        """Say what most likely made the run end below its pretrained start."""
