"""What ``linear`` and ``knn`` share: frozen features of labelled images, and the scoring of predicted classes."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.source import FileSource
from dclfw.data.loading.batches import Batches, finish
from dclfw.data.loading.order import FixedOrder
from dclfw.data.views.crop import Crop
from dclfw.encoders.calibration import CALIBRATION_IMAGES, calibrated_batchnorm
from dclfw.evaluation.pictures import segmentation_picture
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks
from dclfw.metrics.probe import class_counts, class_ious, pooled_scores

Predict = Callable[[Tensor, Sequence[int]], Tensor]

_BATCH_SIZE = 8
_CALIBRATION_BATCH_SIZE = 16
_MOST_PATCHES_PER_IMAGE = 128 * 128


class EncodedView(NamedTuple):
    """One view of one image."""

    id: int
    image: Tensor
    box: Tensor
    features: Tensor
    """(D, h, w)."""
    labels: Tensor
    """(H, W), over the whole image."""


class PatchSample(NamedTuple):
    """Some patches of one image, on the CPU."""

    features: Tensor
    """(M, D)."""
    shares: Tensor
    """(M, C): how much of each patch each of the image's classes covers."""
    classes: Tensor
    """(C,)."""


def whole_image(job: TaskInputs) -> Crop:
    height, width = job.settings.data.probe_size
    if height * width > _MOST_PATCHES_PER_IMAGE * max(job.encoder.strides) ** 2:
        raise UserError(
            f"At stride {max(job.encoder.strides)}, an image of {width} x {height} has too many patches to evaluate. "
            "Set a smaller --data.probe_size [HEIGHT,WIDTH]."
        )
    return Crop(job.encoder.size_for((height, width)), scale=None, flip=0)


@contextmanager
def frozen(job: TaskInputs) -> Iterator[None]:
    """Within the block the encoder is in eval mode on the device, and an untrained one has BatchNorm statistics."""
    crops, indices = [whole_image(job)], evenly_spaced(len(job.data.train), CALIBRATION_IMAGES)

    def calibrate() -> None:
        # Every rank sees all these batches, so all get the same statistics.
        for batch in job.load(Batches(job.data.train, crops, 0), FixedOrder(indices, _CALIBRATION_BATCH_SIZE)):
            job.encoder.feature_map(finish(job.fabric.to_device(batch), crops).views[0].images)

    job.encoder.to(job.fabric.device).eval()
    with torch.no_grad(), calibrated_batchnorm(job.encoder, calibrate):
        yield


def examples(
    job: TaskInputs,
    source: FileSource,
    indices: Sequence[int],
    crop: Crop,
    label_size: tuple[int, int],
    title: str,
    seed: int = 0,
) -> Iterator[EncodedView]:
    """This rank's share of the images. The batches are the same on any number of ranks."""
    fabric = job.fabric
    order = FixedOrder(indices, job.settings.data.batch_size or _BATCH_SIZE, fabric.global_rank, fabric.world_size)
    requests = [request for request in order if not request.filler]
    batches = Batches(source, [crop], seed, with_labels=True, label_size=label_size)
    for batch in job.progress(job.load(batches, requests), title, len(requests)):
        job.skipped.add(batch.skipped)
        if batch.ids[0] < 0:
            continue
        batch = finish(fabric.to_device(batch), [crop])
        view = batch.views[0]
        assert batch.labels is not None
        with fabric.autocast():
            features = job.encoder.feature_map(view.images).float()
        if not features.isfinite().all():
            raise UserError("The encoder's features are not finite: its training diverged. Use an earlier checkpoint.")
        yield from map(EncodedView, batch.ids.tolist(), view.images, view.boxes, features, batch.labels)


def joined(samples: Sequence[PatchSample]) -> tuple[Tensor, Tensor]:
    """The class shares (patches, classes) of all samples, and the classes that have any."""
    if not samples:
        raise UserError("None of the training images can be read with its mask.")
    classes = torch.cat([sample.classes for sample in samples]).unique()
    shares = torch.zeros(sum(len(sample.shares) for sample in samples), len(classes))
    for rows, sample in zip(shares.split([len(sample.shares) for sample in samples]), samples, strict=True):
        rows[:, torch.searchsorted(classes, sample.classes)] = sample.shares
    covered = shares.sum(dim=0) > 0
    if covered.sum() < 2:
        raise UserError(
            f"The training masks hold only the classes {classes[covered].tolist()}, and it takes two. "
            "If --data.ignore_index (255 by default) is a class of yours, set it to null."
        )
    return shares[:, covered], classes[covered]


def label_draws(job: TaskInputs) -> list[Sequence[int]]:
    """Return the indices of the training images for each fit: all of them, or several draws of ``labels``."""
    settings, count = job.settings, len(job.data.train)
    if settings.labels is None or settings.labels == count:
        return [range(count)]
    if settings.labels > count:
        raise UserError(f"--labels is {settings.labels}, but there are only {count} labelled training images.")
    generators = (np.random.default_rng((settings.seed_everything, draw)) for draw in range(settings.draws))
    return [sorted(rng.choice(count, settings.labels, replace=False).tolist()) for rng in generators]


def score(job: TaskInputs, fits: Sequence[tuple[Predict, int]], label_size: tuple[int, int]) -> TaskScores:
    """Pool the pixel counts of all scored images for each fit, and average the fits' scores.

    Args:
        job: The encoder and the images.
        fits: For each draw of labels, the function from features (D, h, w) and a size to classes, and its patches.
        label_size: The size that the classes are predicted at.
    """
    source = job.data.scored
    pictured = evenly_spaced(len(source), PICTURED_IMAGES)

    def rows() -> Iterator[tuple[int, tuple[list[Tensor], tuple[Tensor, ...] | None]]]:
        for example in examples(job, source, range(len(source)), whole_image(job), label_size, "Scoring"):
            labels, predicted = (
                example.labels.cpu(),
                [predict(example.features, label_size).cpu() for predict, _ in fits],
            )
            panels = (example.image.cpu().clone(), labels.clone(), predicted[0]) if example.id in pictured else None
            yield example.id, ([class_counts(classes, labels) for classes in predicted], panels)

    found = from_all_ranks(rows())
    if not found:
        raise UserError(f"None of the {job.data.split} images can be read with its mask.")
    each = pad_sequence([own for counts, _ in found for own in counts], batch_first=True)
    counts = each.unflatten(0, (len(found), len(fits))).sum(dim=0)  # (fits, classes, 3)
    if not counts.any():
        raise UserError(f"Every pixel of the {job.data.split} masks is ignored. Check --data.ignore_index.")
    scores = {f"probe/{key}": [pooled_scores(own)[key] for own in counts] for key in ("accuracy", "miou")}
    metrics = {key: statistics.fmean(values) for key, values in scores.items()}
    if job.settings.labels is not None:
        spreads = {f"{key}_std": statistics.stdev(values) if values[1:] else math.nan for key, values in scores.items()}
        metrics |= {**spreads, "probe/draws": len(fits)}
    names = {**job.data.train.class_names, **source.class_names}
    ious = torch.stack([class_ious(own) for own in counts]).nanmean(dim=0).tolist()
    recalls = (counts[..., 0].double() / counts[..., 2]).mean(dim=0).tolist()
    return TaskScores(
        {**metrics, "probe/patches": fits[0][1]},
        [
            {"index": index, "name": names.get(index, str(index)), "iou": iou, "accuracy": recall, "pixels": labelled}
            for index, (iou, recall, labelled) in enumerate(zip(ious, recalls, counts[0, :, 2].tolist(), strict=True))
            if not math.isnan(iou)
        ],
        segmentation_picture([panels for _, panels in found if panels], names),
        len(found),
    )
