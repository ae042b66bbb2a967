"""What the tasks of segmentation share: the draws of labelled images, and the scoring of predicted classes."""

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.labels import resized_labels
from dclfw.data.loading.choosing import drawn_indices
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.pieces import Pieces
from dclfw.evaluation.encoding import encoded_views, whole_image
from dclfw.evaluation.pictures import SegmentedImage, segmentation_picture
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks, from_rank_zero
from dclfw.features.probing import counts_by_image, has_one_class, unlearned_note
from dclfw.metrics.scores.intervals import Groups, miou_interval
from dclfw.metrics.scores.probe import Predict, class_ious, mask_counts, pooled_scores, stacked_counts
from dclfw.metrics.scores.units import units_of


class Fit(NamedTuple):
    """What was fitted on one draw of labelled images."""

    predict: Predict
    classes: list[int]
    """The classes that it can predict."""
    patches: int
    """How many patches it was fitted on."""


class ScoredPiece(NamedTuple):
    """One scored image, or a piece of it."""

    id: int
    counts: Tensor
    """(fits, classes, 3), the piece's ``class_counts`` under each fit."""
    pictured: SegmentedImage | None


def label_draws(job: TaskInputs) -> list[Sequence[int]]:
    """Return the indices of the training images for each fit: all of them, or several draws of ``labels``."""
    settings = job.settings
    count = len(job.data.train)
    if settings.labels is None or settings.labels == count:
        return [range(count)]
    if settings.labels > count:
        raise UserError(f"--labels is {settings.labels}, but there are only {count} labelled training images.")
    return [drawn_indices(count, settings.labels, settings.seed_everything, draw) for draw in range(settings.draws)]


def score(job: TaskInputs, cutting: Cutting, fits: Sequence[Fit]) -> TaskScores:
    """Pool the pixel counts of all scored images for each of the ``fits``, and average their scores."""
    pieces = from_all_ranks(_scored_pieces(job, cutting, fits))
    always_fitted = set.intersection(*(set(fit.classes) for fit in fits))
    scores = summarized(job, pieces, "probe", always_fitted, with_spread=job.settings.labels is not None)
    scores.metrics["probe/patches"] = fits[0].patches
    return scores


def summarized(
    job: TaskInputs, pieces: Sequence[ScoredPiece], prefix: str, fitted: Collection[int], with_spread: bool
) -> TaskScores:
    """Return the scores of all ranks' pieces under keys with this ``prefix``, given the classes that every fit has."""
    if not pieces:
        raise UserError(f"None of the {job.data.split} images can be read with its mask.")
    images, counts = counts_by_image({piece.id: piece.counts.transpose(0, 1) for piece in pieces})
    counts = counts.transpose(1, 2)
    if not counts.any():
        raise UserError(f"Every pixel of the {job.data.split} masks is ignored. Check --data.ignore_index.")
    units = from_rank_zero(lambda: units_of(job.data.scored, images))
    metrics = _mean_scores(counts, units.numbers, with_spread)
    metrics = {f"{prefix}/{key}": value for key, value in metrics.items()}

    names = {**job.data.train.class_names, **job.data.scored.class_names}
    totals = counts.sum(dim=0)
    notes = [unlearned_note(totals[0], fitted, names, draws=len(totals)), units.note]
    if len(pieces) > len(images):
        notes.append(f"Long or large images were cut: the {len(images)} scored images gave {len(pieces)} pieces.")
    picture = segmentation_picture([piece.pictured for piece in pieces if piece.pictured is not None], names)
    by_image = (counts.sum(dim=1).tolist(), list(map(int, units.numbers)))
    return TaskScores(metrics, _class_rows(totals, names), picture, len(images), tuple(filter(None, notes)), *by_image)


def _scored_pieces(job: TaskInputs, cutting: Cutting, fits: Sequence[Fit]) -> Iterator[tuple[int, ScoredPiece]]:
    source = job.data.scored
    pictured_ids = evenly_spaced(len(source), PICTURED_IMAGES)
    for view in encoded_views(job, Pieces(source, cutting, whole_image(job)), range(len(source)), "Scoring"):
        pictured = None
        if view.id in pictured_ids:
            size = view.image.shape[1:]
            image = view.image.cpu().clone()  # or else it would keep its whole batch in memory
            predicted = fits[0].predict(view.features, size).cpu()
            pictured = SegmentedImage(image, resized_labels(view.labels, size), predicted)
        counts = stacked_counts([mask_counts(fit.predict, view.features, view.labels) for fit in fits])
        yield view.id, ScoredPiece(view.id, counts, pictured)


def _mean_scores(counts: Tensor, groups: Groups, with_spread: bool) -> dict[str, float]:
    """Return the means over the fits, and the mIoU's interval, given the counts (images, fits, classes, 3)."""
    by_fit = [pooled_scores(counts_of_fit) for counts_of_fit in counts.sum(dim=0)]
    by_key = {key: [scores[key] for scores in by_fit] for key in ("accuracy", "miou")}
    metrics = {key: statistics.fmean(values) for key, values in by_key.items()}
    metrics["miou_low"], metrics["miou_high"] = miou_interval(counts, groups)
    if with_spread:
        for key, values in by_key.items():
            metrics[f"{key}_std"] = statistics.stdev(values) if len(values) > 1 else math.nan
        metrics["draws"] = len(by_fit)
    if has_one_class(counts.sum(dim=(0, 1))):
        metrics |= {key: math.nan for key in metrics if key.startswith("miou")}
    return metrics


def _class_rows(counts: Tensor, names: Mapping[int, str]) -> list[dict[str, Any]]:
    """Return a row for each class that is labelled or predicted, given the ``class_counts`` (fits, classes, 3).

    A class that is only predicted has no IoU, as it has no part in the mean.
    """
    hits, predicted, labelled = counts.double().unbind(dim=2)
    ious = class_ious(counts).masked_fill(labelled == 0, math.nan).mean(dim=0)
    recalls = (hits / labelled).mean(dim=0)
    return [
        {
            "index": index,
            "name": names.get(index, str(index)),
            "iou": float(ious[index]),
            "accuracy": float(recalls[index]),
            "pixels": int(labelled[0, index]),
            "predicted": math.ceil(predicted[:, index].mean()),
        }
        for index in torch.nonzero(counts.any(dim=2).any(dim=0))[:, 0].tolist()
    ]
