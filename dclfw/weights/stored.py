"""Weights as read from a file, and putting them into a network."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import Values

State = Mapping[str, Tensor]
Network = Literal["student", "teacher"]


class Stored(NamedTuple):
    """All that a MODEL holds, before any network is built from it."""

    state: State
    """The encoder's tensors under its own names: ``mean``, ``std`` and the timm model as ``model.*``."""
    origin: str
    """Where the weights come from, as a phrase for the user."""
    network: Network | None = None
    """Which of a run's networks this is, or None if the file does not tell."""
    encoder: dict[str, Any] | None = None
    """The encoder's spec, if the file has one."""
    model: dict[str, Any] | None = None
    """The spec of a run's whole model."""
    heads: State = MappingProxyType({})
    """The tensors around the encoder: a run's other parts, or another project's own heads."""
    reason: str = ""
    """Why these weights were taken of a run directory."""
    is_fallback: bool = False
    """Whether they were taken in place of the run's last checkpoint, without the user's asking."""
    values: Values | None = None
    """How the numbers of the training images were read."""
    began_trained: bool = True
    """Whether the layers that no feature map depends on hold trained weights, and not a random start."""
    left_out: Sequence[str] = ()
    """The network's untrained stages, which an export does not hold."""
    masks: dict[str, Any] | None = None
    """The record of the labels, if the run has a decoder that was trained on masks."""

    @property
    def fitted_on(self) -> list[str]:
        """The digests of the images whose masks these weights were trained on."""
        return [] if self.masks is None else self.masks["record"].get("fitted_on", [])


def under(prefix: str, state: State) -> dict[str, Tensor]:
    """Return the tensors whose names start with ``prefix``, under the rest of their names."""
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def prefixed(prefix: str, state: State) -> dict[str, Tensor]:
    """Return the tensors with ``prefix`` before their names."""
    return {prefix + key: value for key, value in state.items()}


def own_parts(state: State) -> list[str]:
    """Name what an encoder has besides its timm model and its statistics, such as a pyramid or a mask token."""
    return sorted({key.partition(".")[0] for key in state} - {"model", "mean", "std"})


def _misfit(module: nn.Module, state: State) -> str | None:
    """Say how ``state`` differs from the module's tensors, or return None if it fits exactly."""
    wanted = module.state_dict()
    problems = {
        # Some projects' files have no batch counts, which no output depends on.
        "missing": [key for key in wanted if key not in state and not key.endswith("num_batches_tracked")],
        "of another shape": [key for key in wanted if key in state and state[key].shape != wanted[key].shape],
        "left over": [key for key in state if key not in wanted],
    }
    phrases = [f"{len(keys)} tensor(s) {kind}, such as {keys[0]}" for kind, keys in problems.items() if keys]
    return "; ".join(phrases) if phrases else None


def fill(module: nn.Module, state: State, complaint: str, remedy: str = "") -> None:
    """Load all of ``module`` from all of ``state``. A partial load would run, and compute something else."""
    if problem := _misfit(module, state):
        raise UserError(f"{complaint}: {problem}. {remedy}".rstrip())
    module.load_state_dict(state, strict=False)
