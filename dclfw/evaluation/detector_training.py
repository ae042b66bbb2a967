"""The training loop of a detector. It can be stopped and resumed at any checkpoint with the same result."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data import Dataset

from dclfw.base import distributed
from dclfw.base.errors import UserError, log
from dclfw.base.files import replacing
from dclfw.data.files.source import FileSource, Subset
from dclfw.data.loading.order import BatchRequest, TrainingOrder
from dclfw.data.source import as_float
from dclfw.encoders.calibration import calibrated_batchnorm
from dclfw.evaluation.settings import Detection
from dclfw.evaluation.task import TaskInputs, from_rank_zero
from dclfw.storage import migrate
from dclfw.storage.format import FORMAT
from dclfw.weights.torch_file import read_torch_file

TrainingBatch = tuple[Sequence[Tensor], Sequence[dict[str, Tensor]]]
_BATCH_SIZE = 2
_CALIBRATION_BATCHES = 32
_MOMENTUM = 0.9
_WARMUP_START = 1e-3
_DECAY = 0.1
_LEAST_BOX_SIDE = 0.01  # in pixels


class TrainingBatches(Dataset[TrainingBatch]):
    """Images and targets as torchvision's detectors take them, each mirrored with probability one half."""

    def __init__(self, source: FileSource, masks: bool, seed: int) -> None:
        self.source = source
        self.masks = masks
        self.seed = seed

    def __getitem__(self, request: BatchRequest) -> TrainingBatch:
        samples = [self._sample(index, visit) for index, visit in zip(request.indices, request.visits, strict=True)]
        return [image for image, _ in samples], [target for _, target in samples]

    def _sample(self, index: int, visit: int) -> tuple[Tensor, dict[str, Tensor]]:
        image = self.source.image(index)
        objects = self.source.objects(index, self.masks)
        height, width = image.shape[1:]
        boxes = objects.boxes.float().clamp(min=0).minimum(torch.tensor([width, height, width, height]))
        kept = ~objects.crowd & (boxes[:, 2:] - boxes[:, :2] > _LEAST_BOX_SIDE).all(dim=1)
        target = {"boxes": boxes[kept], "labels": objects.classes[kept]}
        if objects.masks is not None:
            target["masks"] = objects.masks[kept].byte()
        if np.random.default_rng((self.seed, visit, index)).random() < 0.5:
            x0, y0, x1, y1 = target["boxes"].unbind(dim=1)
            image = image.flip(-1)
            target["boxes"] = torch.stack([width - x1, y0, width - x0, y1], dim=1)
            if "masks" in target:
                target["masks"] = target["masks"].flip(-1)
        return as_float(image), target


def lr_factor(step: int, steps: int, options: Detection) -> float:
    """Return the learning rate's factor at one step.

    It rises linearly from a thousandth, over at most a third of the run, and falls to a tenth at each ``decay_at``.
    """
    warmup = min(options.warmup_steps, steps // 3)
    ramp = 1 if step >= warmup else _WARMUP_START + (1 - _WARMUP_START) * step / warmup
    decays = sum(step >= round(share * steps) for share in options.decay_at)
    return ramp * _DECAY**decays


class _Loss(nn.Module):
    """A detector's loss on the next batch. If Fabric saw the batch, it would round its boxes to half precision."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, batches: Iterator[TrainingBatch]) -> Tensor:
        return torch.stack([loss.float() for loss in self.detector(*next(batches)).values()]).sum()


class DetectorTraining:
    """Trains ``detector`` on the job's training images, and keeps its state in the file ``checkpoint``."""

    def __init__(self, job: TaskInputs, detector: nn.Module, masks: bool, checkpoint: Path) -> None:
        self.job = job
        self.checkpoint = checkpoint
        self.options = job.settings.detection
        self.batch_size = job.settings.data.batch_size or _BATCH_SIZE
        at_once = self.batch_size * job.fabric.world_size
        self.images_per_step = self.options.images_per_step or at_once
        if self.images_per_step % at_once:
            raise UserError(
                f"A step takes {self.images_per_step} images, which is no multiple of {self.batch_size} images on each "
                f"of {job.fabric.world_size} device(s). Change --data.batch_size or --detection.images_per_step."
            )
        self.batches_per_step = self.images_per_step // at_once
        self.identity = _identity(job, self.images_per_step)
        self.batches = TrainingBatches(self._with_objects(job.data.train), masks, job.settings.seed_everything)
        if self.options.batch_norm and job.fabric.world_size > 1 and job.fabric.device.type == "cuda":
            detector = convert_sync_batchnorm(detector)
        self.detector = detector.to(job.fabric.device)
        self.norms = [layer for layer in detector.modules() if isinstance(layer, _BatchNorm)]

    def run(self) -> float:
        """Train to ``max_steps``, and return the mean loss of the last tenth of the steps."""
        job = self.job
        steps = job.settings.trainer.max_steps
        optimizer = self._optimizer()
        losses = self._resume(optimizer)
        if not losses and not self.options.batch_norm:
            self._estimate_statistics(_CALIBRATION_BATCHES)
        model, fabric_optimizer = job.fabric.setup(_Loss(self.detector), optimizer)
        self.detector.train()
        for layer in self.norms:
            layer.train(self.options.batch_norm)

        batches = self._batches_from(len(losses), steps)
        bar = job.progress(range(len(losses), steps), "Fine-tuning", steps, len(losses))
        for step in bar:
            # The detector draws sizes and regions from the global generator.
            entropy = (job.settings.seed_everything, step, job.fabric.global_rank)
            torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
            for group in optimizer.param_groups:
                group["lr"] = self.options.lr * lr_factor(step, steps, self.options)
            losses.append(self._backward(model, batches, step))
            fabric_optimizer.step()
            fabric_optimizer.zero_grad()
            bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
            is_last = len(losses) == steps
            if is_last:
                self._make_statistics_precise()
            if is_last or len(losses) % self.options.checkpoint_every == 0:
                self._save(optimizer, losses)
        return float(np.mean(losses[-max(1, steps // 10) :]))

    def _backward(self, model: Any, batches: Iterator[TrainingBatch], step: int) -> float:
        """Accumulate the gradients of one step's batches, and return their mean loss over all ranks."""
        fabric = self.job.fabric
        total = torch.zeros((), device=fabric.device)
        for number in range(1, self.batches_per_step + 1):
            with fabric.no_backward_sync(model, enabled=number < self.batches_per_step):
                loss = model(batches) / self.batches_per_step
                fabric.backward(loss)
            total += loss.detach()
        mean = float(distributed.sum_over_ranks(total)[0]) / fabric.world_size
        if not math.isfinite(mean):
            raise UserError(f"The detector's loss is {mean} at step {step + 1}. Lower --detection.lr.")
        return mean

    def _batches_from(self, start: int, stop: int) -> Iterator[TrainingBatch]:
        """Return this rank's batches of the steps from ``start`` to before ``stop``. Each step is an epoch."""
        job = self.job
        fabric = job.fabric
        images = len(self.batches.source)
        seed = job.settings.seed_everything
        order = TrainingOrder(
            images, self.batch_size, self.images_per_step, seed, fabric.global_rank, fabric.world_size
        )

        def requests() -> Iterator[BatchRequest]:
            for step in range(start, stop):
                order.set_epoch(step)
                yield from order

        return map(fabric.to_device, job.load(self.batches, requests()))

    def _make_statistics_precise(self) -> None:
        """Replace BatchNorm's moving averages by means over many batches, if the protocol asks for that."""
        if self.options.batch_norm and self.options.precise_bn_steps:
            for layer in self.norms:
                layer.reset_running_stats()
            self._estimate_statistics(self.options.precise_bn_steps)

    def _estimate_statistics(self, count: int) -> None:
        """Give each BatchNorm layer that has no statistics the mean over ``count`` training batches."""

        def run() -> None:
            self.detector.train()
            for layer in self.norms:
                layer.train(layer.momentum is None)  # the others keep their statistics
            for batch in self.job.progress(islice(self._batches_from(0, count), count), "BatchNorm", count):
                self.detector(*batch)

        with calibrated_batchnorm(self.detector, run):
            states = [_copy_of_state(layer) for layer in self.norms]
        for layer, state in zip(self.norms, from_rank_zero(lambda: states), strict=True):
            layer.load_state_dict(state)

    def _optimizer(self) -> torch.optim.Optimizer:
        """Return the optimizer, under which norms and biases get no weight decay."""
        trained = [parameter for parameter in self.detector.parameters() if parameter.requires_grad]
        groups = [
            {"params": [value for value in trained if value.dim() > 1], "weight_decay": self.options.weight_decay},
            {"params": [value for value in trained if value.dim() <= 1], "weight_decay": 0.0},
        ]
        if self.options.optimizer == "sgd":
            return torch.optim.SGD(groups, self.options.lr, _MOMENTUM)
        return torch.optim.AdamW(groups, self.options.lr)

    def _with_objects(self, source: FileSource) -> FileSource:
        """Return the images that have an object to learn from. This also finds a bad annotation before training."""
        indices = self.job.progress(range(len(source)), "Reading labels", len(source))
        kept = [index for index in indices if not source.objects(index).crowd.all()]
        if not kept:
            raise UserError("No training image has an object to learn from. Check the annotations.")
        return Subset(source, kept)

    def _save(self, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
        if self.job.fabric.is_global_zero:
            state = {"model": self.detector.state_dict(), "optimizer": optimizer.state_dict(), "losses": losses}
            with replacing(self.checkpoint) as file:
                torch.save({"format": FORMAT, **state, "identity": self.identity}, file)

    def _resume(self, optimizer: torch.optim.Optimizer) -> list[float]:
        """Load the checkpoint if there is one, and return the loss of each step that it has taken."""
        if not self.checkpoint.is_file():
            return []
        saved = read_detector(self.checkpoint)
        at_start = saved["identity"]
        changed = [key for key, value in self.identity.items() if at_start.get(key) != value]
        if changed:
            raise UserError(
                f"{self.checkpoint} is from a fine-tuning that differs in {', '.join(changed)}. Give another --run_dir."
            )
        self.detector.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        if self.job.fabric.is_global_zero:
            log.info("Resuming from step %d of %s", len(saved["losses"]), self.checkpoint)
        return saved["losses"]


def _copy_of_state(layer: nn.Module) -> dict[str, Tensor]:
    return {name: value.cpu().clone() for name, value in layer.state_dict().items()}


def read_detector(path: Path) -> dict[str, Any]:
    """Return the saved state of a fine-tuning, in today's format."""
    return migrate.detector(read_torch_file(path), path)


def _identity(job: TaskInputs, images_per_step: int) -> dict[str, Any]:
    """Return all that a resumed fine-tuning must have in common with its start."""
    digest = hashlib.sha256()
    for value in job.encoder.state_dict().values():
        digest.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy())
    options = {**dataclasses.asdict(job.settings.detection), "images_per_step": images_per_step}
    for harmless in ("checkpoint_every", "test_size", "test_proposals"):
        del options[harmless]
    train = job.data.train
    return {
        "MODEL": digest.hexdigest(),
        "its training images": [len(train), train.path(0).name, *train.class_names.values()],
        "data.hold_out": job.settings.data.hold_out,
        "trainer.max_steps": job.settings.trainer.max_steps,
        "seed_everything": job.settings.seed_everything,
        **{f"detection.{key}": value for key, value in options.items()},
    }
