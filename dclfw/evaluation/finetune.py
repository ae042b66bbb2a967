"""Fine-tuning a backbone in a plain U-Net, with fixed settings."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import UnreadableImageError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.loading.batches import Batches, finish
from dclfw.data.loading.order import TrainingOrder
from dclfw.data.views.color import Color
from dclfw.data.views.crop import Crop
from dclfw.evaluation.pictures import SegmentedImage
from dclfw.evaluation.segmentation import ScoredPiece, label_draws, summarized
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks
from dclfw.metrics.scores.probe import stacked_counts
from dclfw.metrics.scores.whole_masks import counts_of
from dclfw.optim.keeping import decoding_share
from dclfw.optim.schedule import Schedule
from dclfw.segmentation.contract import LABELS, labels_of
from dclfw.segmentation.lessons import MOST_PIECES, Lessons
from dclfw.segmentation.loss import MaskLoss
from dclfw.segmentation.network import MaskNetwork, NetworkHead, Plan, predicted_and_true, shown_small
from dclfw.segmentation.pieces import ScaledPieces
from dclfw.segmentation.unet import UNet

_BATCH_SIZE = 8
_RATE = 3e-3
_WEIGHT_DECAY = 0.01
_WARMUP = 0.15  # of the steps
_COLOR = Color(brightness=0.2, contrast=0.2, saturation=0.1, hue=0.025, gray=0)
_CROP = Crop(128, scale=(0.18, 0.63), ratio=(0.9, 1.1), color=_COLOR)


class _Scored(NamedTuple):
    """One image under the network of one draw."""

    image: int
    counts: Tensor
    pictured: SegmentedImage | None
    classes: Sequence[int]


def evaluate_finetune(job: TaskInputs) -> TaskScores:
    """Train a U-Net on each draw of the labelled images, and score its masks. The ranks share the draws."""
    by_image: dict[int, list[_Scored]] = {}
    for row in from_all_ranks(_scored(job)):
        by_image.setdefault(row.image, []).append(row)
    pieces = [
        ScoredPiece(image, stacked_counts([row.counts for row in rows]), rows[0].pictured)
        for image, rows in by_image.items()
    ]
    classes = [set(row.classes) for row in next(iter(by_image.values()), [])]
    fitted = set.intersection(*classes) if classes else set()
    return summarized(job, pieces, "finetune", fitted, with_spread=job.settings.labels is not None)


def _scored(job: TaskInputs) -> Iterator[tuple[tuple[int, int], _Scored]]:
    """Yield the scored images of this rank's draws, by the draw and the image."""
    source = job.data.scored
    pictured = evenly_spaced(len(source), PICTURED_IMAGES)
    for draw, drawn in list(enumerate(label_draws(job)))[distributed.rank() :: distributed.world_size()]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(job.settings.seed_everything + draw)
            head = NetworkHead(_trained(job, drawn).eval())
        for index in job.progress(range(len(source)), "Scoring", len(source)):
            try:
                image, predicted, labels = predicted_and_true(head, source, index)
            except UnreadableImageError as error:
                job.skipped.add([str(error)])
                continue
            shown = SegmentedImage(*shown_small(image, labels, predicted)) if index in pictured else None
            yield (draw, index), _Scored(index, counts_of(predicted, labels), shown, head.network.plan.classes)


def _trained(job: TaskInputs, drawn: Sequence[int]) -> MaskNetwork:
    """Return a copy of the encoder with a U-Net, trained on some of the training images."""
    settings, device = job.settings, job.fabric.device
    lessons = Lessons(job.data.train, drawn, math.prod(settings.data.probe_size), MOST_PIECES, job.skipped)
    pieces = [lessons.pieces[place] for place in lessons.drawn()]
    source = ScaledPieces(job.data.train, lessons.geometry, pieces, drawn)
    encoder, decoder = copy.deepcopy(job.encoder), UNet()
    decoder.build(encoder, len(lessons.classes), None)
    plan = Plan(lessons.classes, lessons.geometry.scale, lessons.geometry.size)
    network = MaskNetwork(encoder, decoder, None, plan).requires_grad_(True).to(device).train()
    loss_of = MaskLoss(lessons.classes, lessons.class_weights()).to(device)

    peaks = (_RATE * decoding_share(encoder), _RATE)
    groups = [{"params": part.parameters()} for part in (encoder, decoder)]
    optimizer = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY)
    steps = settings.finetune.steps
    batch_size = settings.data.batch_size or _BATCH_SIZE
    order = TrainingOrder(len(source), batch_size, steps * batch_size, settings.seed_everything, 0, 1)
    batches = Batches(source, [_CROP], settings.seed_everything, replace=True, maps={LABELS: labels_of})
    for step, batch in enumerate(job.progress(job.load(batches, order), "Fine-tuning", steps)):
        job.skipped.add(batch.skipped)
        view = finish(job.fabric.to_device(batch), [_CROP]).views[0]
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = Schedule(_WARMUP).lr(peak, step, steps, steps)
        with job.fabric.autocast():
            logits = decoder(view.images, encoder(view).maps, None)
        optimizer.zero_grad()
        loss_of(logits, view.map(LABELS)).backward()
        optimizer.step()
    return network
