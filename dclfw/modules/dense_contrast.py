"""The LightningModule behind every dense contrastive method."""

import os
import re
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dclfw.base import distributed
from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.core.component import Component, to_spec
from dclfw.core.pixel_values import values_in
from dclfw.core.types import MAIN_TERM, Batch
from dclfw.data.contract import DenseData, give_maps
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.encoders.module import as_encoder
from dclfw.heads.base import Head
from dclfw.losses.base import DenseLoss
from dclfw.modules.contract import StepOutput
from dclfw.modules.tuned import TunedModule
from dclfw.optim import lora
from dclfw.optim.fine_tuning import FineTuning
from dclfw.optim.optimizers import Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import OptimizerFunction, SchedulerFunction
from dclfw.samplers.base import Sampler
from dclfw.storage import migrate
from dclfw.storage.checkpoint import read_checkpoint
from dclfw.storage.format import FORMAT
from dclfw.strategies.base import PairStrategy
from dclfw.teachers.base import TargetSide
from dclfw.terms.term import Pooling, Term, TermOutput, ViewPairs
from dclfw.weights.load import load_into
from dclfw.weights.spec import build_model

_FUNCTION = "a function"


class DenseContrast(Component, TunedModule):
    """An encoder trained by one main dense term and any further terms.

    Args:
        encoder: The backbone: an ``Encoder``, or any network that gives maps or tokens. By default, a ResNet-18.
        loss: The main term's loss.
        strategy: Decides which patches are the main term's positive pairs. By default, ``Identity``.
        sampler: Takes its patches. By default the overlap of the crops for an aligned strategy, else the grid.
        projector: Maps patches on both sides to the space of the loss. By default, an MLP to 2048 and then 256.
        predictor: Follows the projector on the anchor side.
        views: The (anchor, target) views that it pairs. By default the first two, in both directions.
        weight: Its factor in the total loss.
        pool: What it pools, as in ``Term``.
        terms: Further terms, by name. One with weight 0 is left out.
        teacher: What gives the target side, such as the moving average ``Teacher``. By default, the student itself.
        optimizer: An ``Optimizer``, or a function from the parameters to a torch optimizer. By default, AdamW.
        schedule: The learning rate's warm-up and decay, or a function from the optimizer to a torch scheduler.
        fine_tuning: How an encoder that starts from trained weights is trained. By default, so that it keeps them,
            unless the optimizer was given a rate.
    """

    def __init__(
        self,
        encoder: Encoder | nn.Module | None = None,
        *,
        loss: DenseLoss,
        strategy: PairStrategy | None = None,
        sampler: Sampler | None = None,
        projector: Head | None = None,
        predictor: Head | None = None,
        views: ViewPairs | None = None,
        weight: float = 1.0,
        pool: Pooling | None = None,
        terms: dict[str, Term] | None = None,
        teacher: TargetSide | None = None,
        optimizer: Optimizer | OptimizerFunction | None = None,
        schedule: Schedule | SchedulerFunction | None = None,
        fine_tuning: FineTuning | None = None,
    ) -> None:
        super().__init__(optimizer, schedule)
        self.encoder = Encoder() if encoder is None else as_encoder(encoder).train()
        main = Term(loss, strategy, sampler, projector, predictor, views, weight, pool)
        self.terms: Any = nn.ModuleDict({MAIN_TERM: main})
        for name, term in (terms or {}).items():
            if not re.fullmatch(r"[A-Za-z]\w*", name) or hasattr(self.terms, name):
                raise UserError(f"A term cannot be called '{name}'. Choose another name, of letters, digits and _.")
            if term.weight > 0:
                self.terms[name] = term
        for term in self._terms():
            if term.sampler.stride is not None:
                term.sampler.level = self.encoder.level_near(term.sampler.stride) - len(self.encoder.strides)
        # A subclass that does not take a fine-tuning could not be rebuilt with one.
        is_turned_off = "fine_tuning" in self.arguments() or "fine_tuning" not in parameters_of(type(self))
        self._take_tuning(fine_tuning, is_turned_off)
        self._lost_functions: list[str] = []  # the arguments that the checkpoint it was loaded from could not hold
        self.teacher = teacher
        self._target_side = teacher or TargetSide()
        self.teacher_encoder = self._target_side.build(self.encoder, self._terms())
        self.encoder.train_levels(self._levels())

    def forward(self, batch: Batch) -> StepOutput:
        """Compute every term on the batch."""
        student, teacher = self.encodings(batch)
        outputs: dict[str, TermOutput] = {
            name: term(student, teacher, self.progress) for name, term in self.terms.items()
        }
        result = StepOutput(
            loss=self._weighted({name: output.loss for name, output in outputs.items()}),
            losses={name: output.loss.detach() for name, output in outputs.items()},
            ids=batch.ids,
        )
        pairs = {name: output.pairs for name, output in outputs.items()}
        if self.training:
            projections = [term_pairs.anchor.features.detach() for term_pairs in pairs.values()]
            sums = [features.sum(dim=(1, 2), dtype=torch.float32) for features in projections]
            result["finite"] = torch.stack(sums).isfinite().all(dim=0)
            return result
        result["collapsed_loss"] = self._weighted(
            {name: self.terms[name].loss.collapsed(pairs[name]) for name in pairs}
        )
        first = batch.views[0]
        encoding = student[0] if first.mask is None else self.encoder(first._replace(mask=None))
        result["pairs"] = pairs
        result["features"] = encoding.maps[-1]
        result["labels"] = batch.labels
        return result

    def encodings(self, batch: Batch) -> tuple[Encodings, Encodings | None]:
        """Return the batch through the student, and through the teacher if there is one."""
        pairs = [pair for term in self.terms.values() for pair in term.view_pairs(len(batch.views))]
        anchors = {anchor for anchor, _ in pairs}
        targets = {target for _, target in pairs}
        return self._target_side.encode(batch, self.encoder, self.teacher_encoder, anchors, targets)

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

    def prepare(self, data: object, device: torch.device | None = None, training: bool = True) -> None:
        """Get the encoders and the teacher ready for a datamodule. A Trainer does this by itself."""
        self.fit_to(data)
        if isinstance(data, DenseData):
            give_maps(self.terms, data)
        self._target_side.prepare(data, device or self.device, self._terms(), training)

    def start_from(self, weights: str) -> str:
        """Give the encoder and its moving average the backbone of any MODEL, and say what was loaded."""
        description = load_into(self.encoder, weights)
        if self.teacher_encoder is not None:
            self.teacher_encoder.load_state_dict(self.encoder.state_dict())
        return description

    def networks(self) -> dict[str, Encoder]:
        """Return every encoder that has a part in the training, by words for that part."""
        found = {}
        if isinstance(self._target_side.network, Encoder):
            found["the teacher"] = self._target_side.network
        for name, part in self.named_modules():
            if isinstance(part, Encoder):
                found["the start" if part is self.encoder else f"in {name}"] = part
        return found

    def parts(self) -> list[object]:
        """Return all objects whose code shapes the training."""
        return [*self.modules(), self.teacher, self.optimizer_settings, self.schedule]

    def setup(self, stage: str) -> None:
        self.prepare(self.datamodule, self.trainer.strategy.root_device, stage == "fit")
        is_due = stage == "fit" and self._applied_tuning is None and self.encoder.pretrained is not False
        if self.fine_tuning is not None and is_due:
            with self._seeded(3):
                self.fine_tuning.apply(self.encoder, self.teacher_encoder, self._levels())
            self._applied_tuning = self.fine_tuning

    def configure_optimizers(self) -> Any:
        if self._lost_functions:
            key = self._lost_functions[0]
            raise UserError(f"The {key} was a function, which is not saved. Pass it to load_from_checkpoint as {key}=.")
        return super().configure_optimizers()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._applied_tuning is not None:
            for encoder in self._encoders():
                self._applied_tuning.hold_statistics(encoder, self.encoder)
        return self

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        return {**arguments, "fine_tuning": self.fine_tuning} if self._has_chosen_tuning else arguments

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

    def compile_encoders(self) -> None:
        """Run the encoder and its teacher through ``torch.compile``. Checkpoints and exports stay the same."""
        for encoder in self._encoders():
            encoder.compile()

    def feature_map(self, images: Tensor) -> Tensor:
        """Return the student's backbone features (N, D, h, w), at the stride nearest to 16, of images from 0 to 1."""
        return self.encoder.feature_map(images)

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

    def on_validation_start(self) -> None:
        self._share_buffers()

    def on_train_end(self) -> None:
        self._share_buffers()

    def on_train_start(self) -> None:
        if self._applied_tuning is not None:
            self.train()
        super().on_train_start()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._applied_tuning is not None:
            self._applied_tuning.before_step(self.encoder, self.progress)
        for part in self.terms.modules():
            if isinstance(part, Head):
                part.before_step(self.progress)
        super().on_before_optimizer_step(optimizer)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        lora.merge_in(checkpoint, self)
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

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(migrate.checkpoint(checkpoint, "The checkpoint"))  # a user's own Trainer reads it itself
        saved = checkpoint["dclfw"]
        self.progress = saved["progress"]
        self.encoder.values = values_in(saved)
        if saved["pretrained"] is not None:
            self.encoder.pretrained = saved["pretrained"]
        self.follow_tuning(checkpoint)
        if self._trainer is not None:
            self._saved_groups = saved.get("groups")
            self.fit_to(self.datamodule)
            self._target_side.check_saved(saved["model"]["init_args"].get("teacher"))
            lora.unmerge_in(checkpoint, self)

    def on_fit_end(self) -> None:
        lora.remove_adapters(self)  # so that the user is left with the network that they gave
        if self._applied_tuning is not None and self._applied_tuning.lora_rank:
            self._applied_tuning = None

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
        model.load_state_dict(checkpoint["state_dict"])
        model.on_load_checkpoint(checkpoint)
        return model.to(map_location)

    def _terms(self) -> list[Term]:
        return list(self.terms.values())

    def _encoders(self) -> list[Encoder]:
        """Return the student's encoder, and its moving average if it has one."""
        return [self.encoder] if self.teacher_encoder is None else [self.encoder, self.teacher_encoder]

    def _levels(self) -> set[int]:
        """Return the encoder's levels that some term reads."""
        return {term.sampler.level for term in self._terms()}

    def _share_buffers(self) -> None:
        distributed.take_from_first_rank(buffer for buffer in self.buffers() if not buffer.is_sparse)

    def _after_step(self) -> None:
        self._target_side.after_step(self.encoder, self.teacher_encoder, self._terms(), self.progress)

    def _weighted(self, losses: dict[str, Tensor]) -> Any:
        return sum(self.terms[name].weight * loss for name, loss in losses.items())


def _is_finite(tensor: Tensor) -> bool:
    """Tell whether a dense or a sparse tensor is free of NaN and infinity."""
    if not tensor.is_floating_point():
        return True
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    return bool(tensor.isfinite().all())
