"""What the modules that a config can name have in common: an encoder, its pairs, and checkpoints."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.core.component import Component, to_spec
from dclfw.core.pixel_values import values_in
from dclfw.core.types import Batch
from dclfw.data.contract import DenseData
from dclfw.encoders.base import Encoder
from dclfw.encoders.module import as_encoder
from dclfw.modules.contract import MeasuredPairs, StepOutput
from dclfw.modules.scheduled import ScheduledModule
from dclfw.optim.optimizers import Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import OptimizerFunction, SchedulerFunction
from dclfw.storage import migrate
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.storage.format import FORMAT
from dclfw.strategies.base import PairStrategy
from dclfw.weights.load import load_into
from dclfw.weights.named import fill_in_named, leave_out_named
from dclfw.weights.spec import build_model

_FUNCTION = "a function"


class DenseModule(Component, ScheduledModule):
    """The base of every recipe's module. A subclass's ``forward`` gives a batch's ``StepOutput``."""

    def __init__(
        self,
        encoder: Encoder | nn.Module | None,
        optimizer: Optimizer | OptimizerFunction | None,
        schedule: Schedule | SchedulerFunction | None,
    ) -> None:
        super().__init__(optimizer, schedule)
        self.encoder = Encoder() if encoder is None else as_encoder(encoder).train()
        self._lost_functions: list[str] = []  # the arguments that the checkpoint it was loaded from could not hold

    @property
    def main_strategy(self) -> PairStrategy:
        """The strategy that the plain metric keys describe."""
        raise NotImplementedError

    @property
    def is_solved(self) -> bool:
        """Whether a closed form takes the place of gradient steps, so that a run lasts seconds."""
        return False

    def prepare(self, data: object, device: torch.device | None = None, training: bool = True) -> None:
        """Get ready to train or only to measure on a datamodule. A Trainer does this by itself."""
        raise NotImplementedError

    def measured_pairs(self, batch: Batch, strategies: Sequence[PairStrategy]) -> Iterator[MeasuredPairs]:
        """Yield the pairs of a monitor batch with each of ``strategies`` in the main one's place, in eval mode."""
        raise NotImplementedError

    def feature_map(self, images: Tensor) -> Tensor:
        """Return the features (N, D, h, w) that the run stands for, of images (N, C, H, W) from 0 to 1."""
        raise NotImplementedError

    def risk_to_start(self) -> str | None:
        """Say what in the settings is likely to harm pretrained weights, if anything."""
        return None

    def likely_harm(self) -> str:
        """Say what most likely made the run end below its pretrained start."""
        return "the learning rate is too high"

    def fit_to(self, data: object) -> None:
        """Make the encoders take a datamodule's ``channels``, and agree with it on the images' value range."""
        values = self.encoder.values
        channels = None
        if isinstance(data, DenseData):
            values = data.follow(values)
            channels = data.channels
        for encoder in self._encoders():
            encoder.values = values
            if channels is not None:
                encoder.take_channels(channels)

    def start_from(self, weights: str) -> str:
        """Give the encoder and any moving average of it the backbone of any MODEL, and say what was loaded."""
        description = load_into(self.encoder, weights)
        for other in self._encoders()[1:]:
            other.load_state_dict(self.encoder.state_dict())
        return description

    def check_branch(self) -> None:
        """Refuse to begin a new run from another run's checkpoint, if that would fit nothing."""

    def networks(self) -> dict[str, Encoder]:
        """Return every encoder that has a part in the training, by words for that part."""
        encoders = {name: part for name, part in self.named_modules() if isinstance(part, Encoder)}
        return {"the start" if part is self.encoder else f"in {name}": part for name, part in encoders.items()}

    def parts(self) -> list[object]:
        """Return all objects whose code shapes the training."""
        return [*self.modules(), self.optimizer_settings, self.schedule]

    def compile_encoders(self) -> None:
        """Run the encoders through ``torch.compile``. Checkpoints and exports stay the same."""
        for encoder in self._encoders():
            encoder.compile()

    def configure_optimizers(self) -> Any:
        if self._lost_functions:
            key = self._lost_functions[0]
            raise UserError(f"The {key} was a function, which is not saved. Pass it to load_from_checkpoint as {key}=.")
        return super().configure_optimizers()

    def spec_arguments(self) -> dict[str, Any]:
        arguments = self.arguments()
        # The encoder in use may have wrapped a plain network, or may have followed the data's channels.
        is_adapted_default = "encoder" in parameters_of(type(self)) and bool(self.encoder.options)
        if arguments.get("encoder") is not None or is_adapted_default:
            arguments["encoder"] = self.encoder
        for key in ("optimizer", "schedule"):
            if callable(arguments.get(key)):
                arguments[key] = _FUNCTION
        return arguments

    def training_step(self, batch: Batch, batch_idx: int) -> StepOutput:
        self._begin_step(batch.ids, batch_idx)
        with self._seeded(1, self.current_epoch, batch_idx):
            output = self(batch)
        self.log("step/loss", output["loss"].detach())
        return output

    def validation_step(self, batch: Batch, batch_idx: int) -> StepOutput | None:
        if batch.ids[0] < 0:
            return None
        # Diagnostics are in full precision, so that runs at any precision can be compared.
        with self._seeded(2, int(batch.ids[0])), torch.autocast(self.device.type, enabled=False):
            return self(batch)

    def on_fit_start(self) -> None:
        # Queues and centers are equal on all ranks as they are, and BatchNorm's statistics only matter in eval mode.
        if isinstance(wrapper := self.trainer.strategy.model, DistributedDataParallel):
            wrapper.broadcast_buffers = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name, tensor in checkpoint["state_dict"].items():
            if not _is_finite(tensor):
                raise UserError(
                    f"{name} is not finite at step {self.global_step}, so it was not saved over the last checkpoint. "
                    "Start again with a lower learning rate or --trainer.precision 32-true."
                )
        values = self.encoder.values
        data = self.datamodule
        checkpoint["dclfw"] = {
            "format": FORMAT,
            "model": to_spec(self),
            "progress": self.progress,
            "pretrained": self.encoder.pretrained,
            "groups": self._group_names(),
            "values": None if values is None else values.record(),
            "hold_out": data.hold_out if isinstance(data, DenseData) else None,
        }
        leave_out_named(checkpoint, self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(migrate.checkpoint(checkpoint, "The checkpoint"))  # a user's own Trainer reads it itself
        fill_in_named(checkpoint, self)
        saved = checkpoint["dclfw"]
        self.progress = saved["progress"]
        self.encoder.values = values_in(saved)
        if saved["pretrained"] is not None:
            self.encoder.pretrained = saved["pretrained"]
        if self._trainer is not None:
            self._saved_groups = saved.get("groups")
            self.fit_to(self.datamodule)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: str | torch.device = "cpu", **given: Any
    ) -> Self:
        """Rebuild the model in a checkpoint. Nothing is imported for it, so import its plugins first.

        Args:
            checkpoint_path: The file.
            map_location: The device to put the model on.
            given: Constructor arguments to use in place of the saved ones, such as an optimizer that was a function.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        spec = checkpoint["dclfw"]["model"]
        functions = [key for key in ("optimizer", "schedule") if spec["init_args"].get(key) == _FUNCTION]
        lost = [key for key in functions if key not in given]
        model = build_model(spec, checkpoint_path, **dict.fromkeys(lost), **given)
        if not isinstance(model, cls):
            raise UserError(f"{checkpoint_path} holds a {type(model).__name__}, not a {cls.__name__}.")
        model._lost_functions = lost
        fill_in_named(checkpoint, model)
        model.load_state_dict(checkpoint["state_dict"])
        model.on_load_checkpoint(checkpoint)
        return model.to(map_location)

    def _encoders(self) -> list[Encoder]:
        """Return the encoder, followed by any moving average of it."""
        return [self.encoder]


def _is_finite(tensor: Tensor) -> bool:
    """Tell whether a dense or a sparse tensor is free of NaN and infinity."""
    if not tensor.is_floating_point():
        return True
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    return bool(tensor.isfinite().all())
