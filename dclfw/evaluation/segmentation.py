"""What ``linear`` and ``knn`` share: frozen features of labelled images, and the scoring of predicted classes."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.files.source import FileSource
from dclfw.data.loading.batches import Batches, finish
from dclfw.data.loading.order import FixedOrder
from dclfw.data.views.crop import Crop
from dclfw.encoders.calibration import CALIBRATION_IMAGES, calibrated_batchnorm
from dclfw.evaluation.pictures import SegmentedImage, segmentation_picture
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks
from dclfw.features.extraction import FeatureExtractor, check_finite
from dclfw.metrics.probe import class_counts, class_ious, class_shares, pooled_scores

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
    """(C,), the classes that occur in the image."""

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> "PatchSample":
        """Return all patches of a map (D, h, w) whose labels are (H, W)."""
        labels = labels.cpu()
        classes = labels.unique()
        is_class = classes != IGNORE
        shares = class_shares(labels, classes, features.shape[1:])
        return cls(features.cpu().flatten(1).T, shares[:, is_class], classes[is_class])

    def only(self, patches: Tensor) -> "PatchSample":
        """Return the patches that have these indices."""
        return PatchSample(self.features[patches], self.shares[patches], self.classes)


class Fit(NamedTuple):
    """What was fitted on one draw of labelled images."""

    predict: Callable[[Tensor, Sequence[int]], Tensor]
    """Gives the classes (H, W) of features (D, h, w), at the size (H, W)."""
    patches: int
    """How many patches it was fitted on."""


class _ScoredImage(NamedTuple):
    counts: list[Tensor]
    """The image's ``class_counts`` under each fit."""
    pictured: SegmentedImage | None


def whole_image(job: TaskInputs) -> Crop:
    """Return the view of a whole image at ``probe_size``."""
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
    crops = [whole_image(job)]
    indices = evenly_spaced(len(job.data.train), CALIBRATION_IMAGES)

    def calibrate() -> None:
        # Every rank sees all these batches, so all get the same statistics.
        for batch in job.load(Batches(job.data.train, crops, 0), FixedOrder(indices, _CALIBRATION_BATCH_SIZE)):
            job.encoder.feature_map(finish(job.fabric.to_device(batch), crops).views[0].images)

    job.encoder.to(job.fabric.device).eval()
    with torch.no_grad(), calibrated_batchnorm(job.encoder, calibrate):
        yield


def encoded_views(
    job: TaskInputs,
    source: FileSource,
    indices: Sequence[int],
    crop: Crop,
    label_size: tuple[int, int],
    title: str,
    seed: int = 0,
) -> Iterator[EncodedView]:
    """Yield one view of each image in this rank's share. The batches are the same on any number of ranks."""
    fabric = job.fabric
    order = FixedOrder(indices, job.settings.data.batch_size or _BATCH_SIZE, fabric.global_rank, fabric.world_size)
    requests = [request for request in order if not request.filler]
    batches = Batches(source, [crop], seed, with_labels=True, label_size=label_size)
    loaded = job.progress(job.load(batches, requests), title, len(requests))
    finished = (finish(fabric.to_device(batch), [crop]) for batch in loaded)
    extractor = FeatureExtractor(job.encoder.feature_map, fabric.device, autocast=fabric.autocast)
    for batch in extractor.encode(finished, job.skipped):
        assert batch.labels is not None
        check_finite(batch.features)
        yield from map(EncodedView, batch.ids.tolist(), batch.images, batch.boxes, batch.features.float(), batch.labels)


def joined_shares(samples: Sequence[PatchSample]) -> tuple[Tensor, Tensor]:
    """Return the class shares (patches, classes) of all samples, and those classes. Each covers some patch."""
    if not samples:
        raise UserError("None of the training images can be read with its mask.")
    classes = torch.cat([sample.classes for sample in samples]).unique()
    lengths = [len(sample.shares) for sample in samples]
    shares = torch.zeros(sum(lengths), len(classes))
    for rows, sample in zip(shares.split(lengths), samples, strict=True):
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
    settings = job.settings
    count = len(job.data.train)
    if settings.labels is None or settings.labels == count:
        return [range(count)]
    if settings.labels > count:
        raise UserError(f"--labels is {settings.labels}, but there are only {count} labelled training images.")
    generators = (np.random.default_rng((settings.seed_everything, draw)) for draw in range(settings.draws))
    return [sorted(rng.choice(count, settings.labels, replace=False).tolist()) for rng in generators]


def score(job: TaskInputs, fits: Sequence[Fit], label_size: tuple[int, int]) -> TaskScores:
    """Pool the pixel counts of all scored images for each fit, and average the fits' scores.

    Args:
        job: The encoder and the images.
        fits: One for each draw of labels.
        label_size: The size that the classes are predicted at.
    """
    images = from_all_ranks(_scored_images(job, fits, label_size))
    if not images:
        raise UserError(f"None of the {job.data.split} images can be read with its mask.")
    padded = pad_sequence([counts for image in images for counts in image.counts], batch_first=True)
    counts = padded.unflatten(0, (len(images), len(fits))).sum(dim=0)
    if not counts.any():
        raise UserError(f"Every pixel of the {job.data.split} masks is ignored. Check --data.ignore_index.")
    metrics = _mean_scores(counts, with_spread=job.settings.labels is not None)
    metrics["probe/patches"] = fits[0].patches
    names = {**job.data.train.class_names, **job.data.scored.class_names}
    picture = segmentation_picture([image.pictured for image in images if image.pictured is not None], names)
    return TaskScores(metrics, _class_rows(counts, names), picture, len(images))


def _scored_images(
    job: TaskInputs, fits: Sequence[Fit], label_size: tuple[int, int]
) -> Iterator[tuple[int, _ScoredImage]]:
    source = job.data.scored
    pictured_ids = evenly_spaced(len(source), PICTURED_IMAGES)
    for view in encoded_views(job, source, range(len(source)), whole_image(job), label_size, "Scoring"):
        labels = view.labels.cpu()
        predictions = [fit.predict(view.features, label_size).cpu() for fit in fits]
        pictured = None
        if view.id in pictured_ids:  # copies, because a view would keep its whole batch in memory
            pictured = SegmentedImage(view.image.cpu().clone(), labels.clone(), predictions[0])
        yield view.id, _ScoredImage([class_counts(predicted, labels) for predicted in predictions], pictured)


def _mean_scores(counts: Tensor, with_spread: bool) -> dict[str, float]:
    """Return the means over the fits, given their ``class_counts`` (fits, classes, 3)."""
    by_fit = [pooled_scores(counts_of_fit) for counts_of_fit in counts]
    by_key = {f"probe/{key}": [scores[key] for scores in by_fit] for key in ("accuracy", "miou")}
    metrics = {key: statistics.fmean(values) for key, values in by_key.items()}
    if with_spread:
        for key, values in by_key.items():
            metrics[f"{key}_std"] = statistics.stdev(values) if len(values) > 1 else math.nan
        metrics["probe/draws"] = len(by_fit)
    return metrics


def _class_rows(counts: Tensor, names: Mapping[int, str]) -> list[dict[str, Any]]:
    """Return a row for each class that is labelled or predicted, given the ``class_counts`` (fits, classes, 3)."""
    hits, _, labelled = counts.unbind(dim=2)
    ious = torch.stack([class_ious(counts_of_fit) for counts_of_fit in counts]).nanmean(dim=0).tolist()
    recalls = (hits.double() / labelled).mean(dim=0).tolist()
    rows = []
    for index, (iou, recall, pixels) in enumerate(zip(ious, recalls, labelled[0].tolist(), strict=True)):
        if not math.isnan(iou):
            name = names.get(index, str(index))
            rows.append({"index": index, "name": name, "iou": iou, "accuracy": recall, "pixels": pixels})
    return rows
