"""The LightningModule that trains a U-Net on masks."""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.base.errors import UserError, check_range
from dclfw.core import geometry
from dclfw.core.types import Batch, View
from dclfw.encoders.base import Encoder
from dclfw.encoders.encodings import Encodings
from dclfw.modules.contract import StepOutput
from dclfw.modules.with_terms import TermsModule
from dclfw.optim.keeping import decoding_share, has_batchnorm
from dclfw.optim.optimizers import AdamW, Optimizer
from dclfw.optim.schedule import Schedule
from dclfw.optim.torch_optim import OptimizerFunction, SchedulerFunction
from dclfw.segmentation import preparing
from dclfw.segmentation.contract import LABELS, MaskData
from dclfw.segmentation.loss import MaskLoss
from dclfw.segmentation.network import MaskNetwork, Plan
from dclfw.segmentation.remixing import remixed
from dclfw.segmentation.unet import UNet
from dclfw.strategies.base import PairStrategy
from dclfw.teachers.base import TargetSide
from dclfw.teachers.frozen import FrozenTeacher
from dclfw.terms.term import Term
from dclfw.weights.load import fitted_on

_MASKS = "masks"
_RATE = 3e-3


class Segmenter(TermsModule):
    """An encoder and a U-Net, trained on the masks of a ``SegmentData``, with any dense terms besides.

    Args:
        encoder: The backbone. By default, a ResNet-18.
        decoder: By default, ``UNet()``.
        teacher: The target side of the terms.
        reads_teacher: Whether the decoder reads the features of a ``FrozenTeacher``. The checkpoint then holds that
            model, and every prediction runs it.
        terms: Dense terms, by name. They see unlabelled images too if ``data.unlabelled`` is above 0.
        taught_by: Another such run, whose masks stand in for those that images lack.
        encoder_rate: The encoder's share of the learning rate. A trained one gets 1/50 without BatchNorm, and with it
            1/6, or all of it if another run teaches.
        iou_weight: The factor of a soft 1 - mIoU, which is added to the cross-entropy.
        remix: Whether crops that have frozen features are turned by right angles, and pasted into each other. Those
            features stay the upright image's, and so still tell up from down.
        optimizer: An ``Optimizer``, or a function from the parameters to a torch optimizer. By default, AdamW.
        schedule: The learning rate's warm-up and decay, or a function from the optimizer to a torch scheduler.
        plan: The classes and the scale, as a checkpoint records them. By default, the data decide.
        frozen: The frozen teacher's network, as a checkpoint records it.
    """

    def __init__(
        self,
        encoder: Encoder | nn.Module | None = None,
        *,
        decoder: UNet | None = None,
        teacher: TargetSide | None = None,
        reads_teacher: bool = True,
        terms: dict[str, Term] | None = None,
        taught_by: str | None = None,
        encoder_rate: float | None = None,
        iou_weight: float = 1.0,
        remix: bool = True,
        optimizer: Optimizer | OptimizerFunction | None = None,
        schedule: Schedule | SchedulerFunction | None = None,
        plan: dict[str, Any] | None = None,
        frozen: Encoder | None = None,
    ) -> None:
        if _MASKS in (terms or {}):
            raise UserError(f"A term cannot be called '{_MASKS}', as the loss on the masks is. Choose another name.")
        super().__init__(encoder, {}, terms, teacher, optimizer or AdamW(_RATE, weight_decay=0.01), schedule, None)
        if encoder_rate is not None:
            check_range("model.encoder_rate", encoder_rate)
        check_range("model.iou_weight", iou_weight)
        self.iou_weight = iou_weight
        self.remix = remix
        self.decoder = decoder or UNet()
        self.taught_by = taught_by
        self.encoder_rate = encoder_rate
        self._read_teacher = teacher if reads_teacher and isinstance(teacher, FrozenTeacher) else None
        self.frozen = frozen or (self._read_teacher.network if self._read_teacher else None)
        if self.frozen is not None:
            if self.frozen.head is not None:
                raise UserError("The decoder cannot read a `frozen` run's head. Give its backbone as the teacher.")
            self.frozen.requires_grad_(False).eval()
        self.plan: Plan | None = None
        self.scores: dict[str, Any] = {}
        """The held-out scores that a checkpoint of the present weights is to hold."""
        self.fitted_on: set[str] = set()
        """The digests of the images whose masks the weights have learned, also in the runs that they come from."""
        self._record: dict[str, Any] | None = None
        self._gauge: dict[str, Any] | None = None
        if plan is not None:
            self._build(Plan.of(plan))

    @property
    def main_strategy(self) -> PairStrategy:
        raise UserError("A Segmenter has no main strategy. Inspect a term's strategy with another recipe.")

    def mask_network(self) -> MaskNetwork:
        """Return the network from pixels to logits. It shares this module's layers, and so its mode."""
        if self.plan is None:
            raise UserError("A Segmenter gets its classes from a SegmentData. Fit it with a Trainer first.")
        return MaskNetwork(self.encoder, self.decoder, self.frozen, self.plan)

    def forward(self, batch: Batch) -> StepOutput:
        """Compute the loss on the first view's labels, and every term."""
        student, teacher = self.encodings(batch)
        result = self._output_of(self._term_outputs(student, teacher), batch, student)
        loss = self._mask_loss(batch.views[0], student, self._target_side.whole_maps(teacher))
        result["loss"] = result["loss"] + loss
        result["losses"][_MASKS] = loss.detach()
        result.pop("collapsed_loss", None)
        return result

    def validation_step(self, batch: Batch, batch_idx: int) -> Any:
        output = super().validation_step(batch, batch_idx)
        if output is None or batch.labels is not None:
            return output
        return {key: value for key, value in output.items() if key != "loss"}  # no mask is held out

    def fit_to(self, data: object) -> None:
        super().fit_to(data)
        if data is None:
            return
        if not isinstance(data, MaskData):
            raise UserError(f"A Segmenter trains on a SegmentData, not on a {type(data).__name__}.")
        lessons = data.lessons
        size = lessons.geometry.size
        cell = math.sqrt(math.prod(size) / self._read_teacher.patches) if self._read_teacher else None
        bands = list(data.rgb_bands) if data.rgb_bands else None
        plan = Plan(lessons.classes, lessons.geometry.scale, list(size), cell, bands)
        if self.plan is None:
            self._build(plan)
        self._check_plan(plan)
        self.loss.weights.copy_(torch.tensor(lessons.class_weights()))

    def start_from(self, weights: str) -> str:
        """Give the encoder the backbone of any MODEL. The run that teaches this one gives its decoder too."""
        description = super().start_from(weights)
        self.fitted_on.update(fitted_on(weights))
        if weights == self.taught_by:
            preparing.take_decoder(weights, self.decoder)
        return description

    def setup(self, stage: str) -> None:
        self.trainer.num_sanity_val_steps = 0  # an untrained decoder is no start to go back to
        data = self._mask_data()
        if self.taught_by is not None and stage == "fit":
            self.fit_to(data)  # so that the images are read in the value range that the start has brought
            preparing.label_by(self.taught_by, data, self.trainer.strategy.root_device)
            self.fitted_on.update(fitted_on(self.taught_by))
        super().setup(stage)
        self._record = data.mask_record()
        if stage == "fit":
            self.fitted_on.update(self._record["record"]["fitted_on"])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen is not None:
            self.frozen.eval()
        return self

    def on_train_start(self) -> None:
        super().on_train_start()
        linear = self.decoder.linear
        if linear is not None and not linear.is_fitted:
            data = self._mask_data()
            examples = preparing.linear_examples(data, self._frozen_maps, self.loss.places, self.device)
            linear.fit(examples, min(len(examples), sum(not piece.is_mirrored for piece in data.lessons.pieces)))
            distributed.take_from_first_rank(linear.buffers())

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.scores, self._gauge = {}, None

    def on_validation_epoch_end(self) -> None:
        self._gauge = preparing.gauge_of(self.encoder, self._mask_data())._asdict()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self._record is not None:
            record = {**self._record["record"], "held_out": self.scores, "fitted_on": sorted(self.fitted_on)}
            checkpoint["dclfw"][_MASKS] = {**self._record, "record": record, "gauge": self._gauge}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if saved := checkpoint["dclfw"].get(_MASKS):
            self._check_plan(Plan.of(checkpoint["dclfw"]["model"]["init_args"].get("plan")))
            self.scores, self._gauge = saved["record"]["held_out"], saved["gauge"]
            self.fitted_on.update(saved["record"]["fitted_on"])

    def risk_to_start(self) -> str | None:
        return None  # it is the masks that the run is for, and not the encoder's features

    def spec_arguments(self) -> dict[str, Any]:
        plan = None if self.plan is None else self.plan._asdict()
        own = {"encoder": self.encoder, "decoder": self.decoder, "plan": plan, "frozen": self.frozen}
        return {**super().spec_arguments(), **own}

    def _build(self, plan: Plan) -> None:
        self.plan = plan
        width = None if self.frozen is None else self.frozen.channels[self.frozen.level_near(16)]
        self.decoder.build(self.encoder, len(plan.classes), width)
        self.encoder.freeze_unused({*self.decoder.places.values(), *super()._levels()})
        self.loss = MaskLoss(plan.classes, iou_weight=self.iou_weight)

    def _check_plan(self, other: Plan) -> None:
        """Refuse the plan of some data or of a checkpoint, if the logits or the pixels would mean other things."""
        if self.plan is not None and (list(self.plan.classes), self.plan.scale) != (list(other.classes), other.scale):
            raise UserError(
                "These masks have other classes, or need another scale, than the model's. Start a new run, with the "
                "model as --init_from, or score it on them with `dclfw predict`."
            )

    def _mask_data(self) -> MaskData:
        data = self.datamodule
        if not isinstance(data, MaskData):
            raise UserError("A Segmenter trains on a SegmentData. Give one to the Trainer as its datamodule.")
        return data

    def _frozen_maps(self, batch: Batch) -> Tensor:
        maps = self._target_side.whole_maps(self.encodings(batch)[1])
        assert maps is not None
        return maps

    def _mask_loss(self, view: View, student: Encodings, whole_maps: Tensor | None) -> Tensor:
        """Return the loss over the labelled pixels of all ranks."""
        assert self.plan is not None
        frozen = None
        if whole_maps is not None and self.plan.cell is not None:
            rows, cols = (math.ceil(side / self.plan.cell) for side in view.images.shape[2:])
            frozen = geometry.resample(whole_maps, view.boxes, (rows, cols))
        images, labels = view.images, view.map(LABELS)
        if frozen is not None and self.remix and self.training:
            step = self._trainer.global_step if self._trainer else 0
            images, labels, frozen = remixed([images, labels, frozen], step, distributed.rank() * len(images))
            maps, _ = self.encoder.run_backbone(self.encoder.standardize(images))
        else:
            maps = student[0].maps
        return self.loss(self.decoder(images, maps, frozen), labels, of_all_ranks=self.training)

    def _levels(self) -> set[int]:
        return set(range(-len(self.encoder.strides), 0))

    def _rate_shares(self) -> Mapping[Any, float]:
        share = self.encoder_rate
        if share is None:
            has_many_masks = self.taught_by is not None
            share = 1 if has_many_masks and has_batchnorm(self.encoder) else decoding_share(self.encoder)
        return {parameter: share for parameter in self.encoder.parameters() if parameter.requires_grad}
