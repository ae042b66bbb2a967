"""What the modules that train an encoder have in common: dense terms, their teacher, and a fine-tuning."""

import re
from typing import Any, Self

import torch
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.base.errors import UserError
from dclfw.base.type_hints import parameters_of
from dclfw.core.modes import in_eval_mode
from dclfw.core.types import Batch, Pairs
from dclfw.data.contract import DenseData, give_maps
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.heads.base import Head
from dclfw.modules.contract import StepOutput
from dclfw.modules.tuned import TunedModule
from dclfw.optim import lora
from dclfw.optim.fine_tuning import FineTuning
from dclfw.optim.optimizers import Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import OptimizerFunction, SchedulerFunction
from dclfw.teachers.base import TargetSide
from dclfw.terms.term import Term, TermOutput


class TermsModule(TunedModule):
    """The base of ``DenseContrast`` and ``Segmenter``. The subclass's ``own`` terms come before the user's."""

    def __init__(
        self,
        encoder: Encoder | nn.Module | None,
        own: dict[str, Term],
        terms: dict[str, Term] | None,
        teacher: TargetSide | None,
        optimizer: Optimizer | OptimizerFunction | None,
        schedule: Schedule | SchedulerFunction | None,
        fine_tuning: FineTuning | None,
    ) -> None:
        super().__init__(encoder, optimizer, schedule)
        self.terms: Any = nn.ModuleDict(own)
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
        self.teacher = teacher
        self._target_side = teacher or TargetSide()
        self.teacher_encoder = self._target_side.build(self.encoder, self._terms())
        self.encoder.train_levels(self._levels())

    def encodings(self, batch: Batch) -> tuple[Encodings, Encodings | None]:
        """Return the batch through the student, and through the teacher if there is one."""
        pairs = [pair for term in self.terms.values() for pair in term.view_pairs(len(batch.views))]
        anchors = {anchor for anchor, _ in pairs}
        targets = {target for _, target in pairs}
        return self._target_side.encode(batch.numbered(), self.encoder, self.teacher_encoder, anchors, targets)

    def prepare(self, data: object, device: torch.device | None = None, training: bool = True) -> None:
        """Get the encoders and the teacher ready for a datamodule. A Trainer does this by itself."""
        self.fit_to(data)
        if isinstance(data, DenseData):
            give_maps(self.terms, data)
            if training:
                self._check_pools(data)
        self._target_side.prepare(data, device or self.device, self._terms(), training)

    def networks(self) -> dict[str, Encoder]:
        """Return every encoder that has a part in the training, by words for that part."""
        teacher = self._target_side.network
        return ({"the teacher": teacher} if isinstance(teacher, Encoder) else {}) | super().networks()

    def parts(self) -> list[object]:
        """Return all objects whose code shapes the training."""
        return [*super().parts(), self.teacher]

    def setup(self, stage: str) -> None:
        self.prepare(self.datamodule, self.trainer.strategy.root_device, stage == "fit")
        is_due = stage == "fit" and self._applied_tuning is None and self.encoder.pretrained is not False
        if self.fine_tuning is not None and is_due:
            with self._seeded(3):
                self.fine_tuning.apply(self.encoder, self.teacher_encoder, self._levels())
            self._applied_tuning = self.fine_tuning

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._applied_tuning is not None:
            for encoder in self._encoders():
                self._applied_tuning.hold_statistics(encoder, self.encoder)
        return self

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        return {**arguments, "fine_tuning": self.fine_tuning} if self._has_chosen_tuning else arguments

    def feature_map(self, images: Tensor) -> Tensor:
        """Return the student's backbone features (N, D, h, w), at the stride nearest to 16, of images from 0 to 1."""
        return self.encoder.feature_map(images)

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
        super().on_save_checkpoint(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.follow_tuning(checkpoint)
        if self._trainer is not None:
            self._target_side.check_saved(checkpoint["dclfw"]["model"]["init_args"].get("teacher"))
            lora.unmerge_in(checkpoint, self)

    def on_fit_end(self) -> None:
        lora.remove_adapters(self)  # so that the user is left with the network that they gave
        if self._applied_tuning is not None and self._applied_tuning.lora_rank:
            self._applied_tuning = None

    def _check_pools(self, data: DenseData) -> None:
        """Refuse a pool that is too small for its strategy, before a teacher or a reference has taken minutes."""
        terms = [term for term in self._terms() if term.memory is not None]
        if not terms:
            return
        batch = next(data.calibration_batches(self.encoder.mean.device))  # a Trainer has yet to move the module
        views = [view.of_images(slice(1)) for view in batch.views]
        with torch.no_grad(), in_eval_mode(self):
            for term in terms:
                term.check_pool(Encodings(self.encoder, views), data.batch_size * distributed.world_size())

    def _term_outputs(self, student: Encodings, teacher: Encodings | None) -> dict[str, TermOutput]:
        targets = {name: self._target_side.for_term(teacher, term) for name, term in self.terms.items()}
        return {name: term(student, targets[name], self.progress) for name, term in self.terms.items()}

    def _output_of(self, outputs: dict[str, TermOutput], batch: Batch, student: Encodings) -> StepOutput:
        """Return a step's result, given what each term has computed."""
        result = StepOutput(
            loss=self._weighted({name: output.loss for name, output in outputs.items()}),
            losses={name: output.loss.detach() for name, output in outputs.items()},
            ids=batch.ids,
        )
        pairs = {name: output.pairs for name, output in outputs.items()}
        if self.training:
            if pairs:
                result["finite"] = torch.stack(list(map(_are_finite, pairs.values()))).all(dim=0)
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

    def _terms(self) -> list[Term]:
        return list(self.terms.values())

    def _encoders(self) -> list[Encoder]:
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


def _are_finite(pairs: Pairs) -> Tensor:
    """Return (N,), whether the projections of each image's anchors are finite."""
    sums = pairs.anchor.features.detach().sum(dim=2, dtype=torch.float32)
    return pairs.by_image(sums).sum(dim=1).isfinite()
