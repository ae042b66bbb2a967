"""The one LightningModule behind every method."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from dclfw.checkpoint import FORMAT, read_checkpoint
from dclfw.component import Component, from_spec, to_spec
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.errors import UserError
from dclfw.heads.base import Head
from dclfw.losses.base import DenseLoss
from dclfw.modules.optimizers import AdamW, Optimizer
from dclfw.modules.schedule import Schedule
from dclfw.modules.teacher import Teacher
from dclfw.samplers.base import Sampler
from dclfw.strategies.base import PairStrategy
from dclfw.term import Pooling, Term, TermOutput, ViewPairs
from dclfw.types import MAIN_TERM, Batch
from dclfw.weights.spec import without_downloads


class DenseContrast(Component, LightningModule):
    """An encoder trained by one main dense term and any further terms.

    Args:
        encoder: The backbone. By default, a ResNet-18.
        loss: The main term's loss.
        strategy: Decides which patches are the main term's positive pairs. By default, ``Identity``.
        sampler: Takes its patches. By default the overlap of the crops for an aligned strategy, else the grid.
        projector: Maps patches on both sides to the space of the loss. By default, an MLP to 2048 and then 256.
        predictor: Follows the projector on the anchor side.
        views: The (anchor, target) views that it pairs. By default the first two, in both directions.
        weight: Its factor in the total loss.
        pool: What it pools, as in ``Term``.
        terms: Further terms, by name. One with weight 0 is left out.
        teacher: If given, the target side comes from a moving average of the encoder and the projectors.
        optimizer: By default, AdamW.
        schedule: The learning rate's warm-up and decay.
    """

    def __init__(
        self,
        encoder: Encoder | None = None,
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
        teacher: Teacher | None = None,
        optimizer: Optimizer | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder or Encoder()
        main = Term(loss, strategy, sampler, projector, predictor, views, weight, pool)
        self.terms: Any = nn.ModuleDict({MAIN_TERM: main})
        for name, term in (terms or {}).items():
            if not re.fullmatch(r"[A-Za-z]\w*", name) or hasattr(self.terms, name):
                raise UserError(f"A term cannot be called '{name}'. Choose another name, of letters, digits and _.")
            if term.weight > 0:
                self.terms[name] = term
        any_term: Any
        for any_term in self.terms.values():
            any_term.build(self.encoder.channels, teacher is not None, main)
        self.teacher = teacher
        self.teacher_encoder = self.encoder.as_teacher() if teacher else None
        self.optimizer_settings, self.schedule = optimizer or AdamW(), schedule or Schedule()
        self.progress = 0.0
        self._step, self._total_steps, self._steps_per_epoch, self._batch_size = 0, 1, 1, 1

    def forward(self, batch: Batch) -> dict[str, Any]:
        """Everything that callbacks read: ``loss``, each term's ``losses`` and ``pairs``, and backbone ``features``."""
        student, teacher = self.encodings(batch)
        outputs: dict[str, TermOutput] = {
            name: term(student, teacher, self.progress) for name, term in self.terms.items()
        }
        result = {
            "loss": sum(self.terms[name].weight * output.loss for name, output in outputs.items()),
            "losses": {name: output.loss.detach() for name, output in outputs.items()},
            "ids": batch.ids,
        }
        if self.training:
            anchors = (output.pairs.anchor.features.detach() for output in outputs.values())
            return result | {
                "finite": torch.stack([rows.sum(dim=(1, 2), dtype=torch.float32) for rows in anchors])
                .isfinite()
                .all(dim=0)
            }
        pairs = {name: output.pairs for name, output in outputs.items()}
        result["collapsed_loss"] = sum(
            term.weight * term.loss.collapsed(pairs[name]) for name, term in self.terms.items()
        )
        first = batch.views[0]
        encoding = student[0] if first.mask is None else self.encoder(first._replace(mask=None))
        return result | {"pairs": pairs, "features": encoding.maps[-1], "labels": batch.labels}

    def encodings(self, batch: Batch) -> tuple[Encodings, Encodings | None]:
        """The batch through the student, and unmasked through the teacher if there is one."""
        pairs = [pair for term in self.terms.values() for pair in term.view_pairs(len(batch.views))]
        anchors, targets = {anchor for anchor, _ in pairs}, {target for _, target in pairs}
        if self.teacher_encoder is None:
            return Encodings(self.encoder, batch.views, anchors | targets), None
        unmasked = [view._replace(mask=None) for view in batch.views]
        return Encodings(self.encoder, batch.views, anchors), Encodings(self.teacher_encoder, unmasked, targets)

    def compile_encoders(self) -> None:
        """Run the encoder and its teacher through ``torch.compile``. Checkpoints and exports stay the same."""
        for encoder in (self.encoder, self.teacher_encoder):
            if encoder is not None:
                encoder.compile()

    def feature_map(self, images: Tensor) -> Tensor:
        """The student's backbone features (N, D, h, w), at the stride nearest to 16, of images from 0 to 1."""
        return self.encoder.feature_map(images)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        self._batch_size = len(batch.ids)
        # By epochs and not by Lightning's count of steps, so that the schedule survives a change of the global batch.
        in_epoch = batch_idx // self.trainer.accumulate_grad_batches
        by_steps = self._total_steps == self.trainer.max_steps
        self._step = self.global_step if by_steps else self.current_epoch * self._steps_per_epoch + in_epoch
        self.progress = self._step / self._total_steps
        with self._seeded(1, self.current_epoch, batch_idx):
            output = self(batch)
        self.log("step/loss", output["loss"].detach())
        return output

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any] | None:
        if batch.ids[0] < 0:
            return None
        with self._seeded(2, int(batch.ids[0])):
            return self(batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer_settings.build(self.parameters())

    def on_train_start(self) -> None:
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise UserError("The schedule needs the run's length. Set --trainer.max_epochs or --trainer.max_steps.")
        self._total_steps = int(steps)
        batches = min(self.trainer.num_training_batches, steps * self.trainer.accumulate_grad_batches)
        self._steps_per_epoch = math.ceil(batches / self.trainer.accumulate_grad_batches)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        global_batch = self._batch_size * self.trainer.world_size * self.trainer.accumulate_grad_batches
        peak = self.optimizer_settings.peak_lr(global_batch)
        lr = self.schedule.lr(peak, self._step, self._total_steps, self._steps_per_epoch)
        self.optimizer_settings.prepare_step(optimizer, lr, self.progress)
        self.log("step/lr", torch.full((), lr, device=self.device))  # a float would be copied there, and wait

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        # The teacher moves here and not at a batch's end, which under accumulation comes several times per step.
        super().optimizer_step(*args, **kwargs)
        if self.teacher is not None:
            self.teacher.update(*self._averages_and_parameters(), self.progress)
        self.progress = (self._step + 1) / self._total_steps

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name, tensor in checkpoint["state_dict"].items():
            if tensor.is_floating_point() and not tensor.isfinite().all():
                raise UserError(
                    f"{name} is not finite at step {self.global_step}, so it was not saved over the last checkpoint. "
                    "Start again with a lower learning rate or --trainer.precision 32-true."
                )
        checkpoint["dclfw"] = {"format": FORMAT, "model": to_spec(self), "progress": self.progress}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.progress = checkpoint["dclfw"]["progress"]

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: str | torch.device = "cpu"
    ) -> Self:
        """The model in a checkpoint. Nothing is imported for it, so import its plugins first."""
        checkpoint = read_checkpoint(checkpoint_path)
        model = from_spec(without_downloads(checkpoint["dclfw"]["model"], checkpoint_path))
        if not isinstance(model, cls):
            raise UserError(f"{checkpoint_path} holds a {type(model).__name__}, not a {cls.__name__}.")
        model.load_state_dict(checkpoint["state_dict"])
        model.on_load_checkpoint(checkpoint)
        return model.to(map_location)

    def _averages_and_parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        modules = [(self.teacher_encoder, self.encoder), *((t.teacher, t.averaged()) for t in self.terms.values())]
        pairs = {
            id(parameter): (average, parameter)
            for teacher, student in modules
            for average, parameter in zip(teacher.parameters(), student.parameters(), strict=True)  # type: ignore[union-attr]
            if parameter.requires_grad
        }
        return [average for average, _ in pairs.values()], [parameter for _, parameter in pairs.values()]

    @contextmanager
    def _seeded(self, *position: int) -> Iterator[None]:
        """Draws in the block follow from the run's seed and ``position`` alone, and leave the generators untouched."""
        entropy = np.random.SeedSequence((int(os.environ.get("PL_GLOBAL_SEED", 0)), *position))
        seed, on_gpu = int(entropy.generate_state(1)[0]), self.device.type == "cuda"
        with torch.random.fork_rng([self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed(seed)
            yield
