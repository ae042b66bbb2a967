"""The scores of predicted masks that have their images' own size."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from dclfw.core.labels import bands_of
from dclfw.data.source import ImageSource
from dclfw.metrics.scores.intervals import miou_interval
from dclfw.metrics.scores.probe import class_counts, class_ious, pooled_scores, stacked_counts
from dclfw.metrics.scores.units import units_of


class MaskScores(NamedTuple):
    """How good some masks are."""

    images: int
    scores: dict[str, float]
    """The ``accuracy``, and with two classes or more the ``miou`` and the ends of its interval."""
    ious: dict[int, float]


def counts_of(predicted: Tensor, labels: Tensor) -> Tensor:
    """Return the ``class_counts`` of a mask (H, W) of any size."""
    return stacked_counts([class_counts(predicted[band], labels[band]) for band in bands_of(labels)]).sum(dim=0)


def scores_of(counts: Mapping[int, Tensor], source: ImageSource) -> MaskScores | None:
    """Pool the counts of some of a source's images, by their indices. Return None if no pixel is labelled."""
    if not any(rows.any() for rows in counts.values()):
        return None
    indices = sorted(counts)
    by_image = stacked_counts([counts[index] for index in indices])
    total = by_image.sum(dim=0)
    scores = pooled_scores(total)
    if (total[:, 2] > 0).sum() < 2:  # a mask of one class everywhere would be perfect
        del scores["miou"]
    else:
        scores["miou_low"], scores["miou_high"] = miou_interval(by_image, units_of(source, indices).numbers)
    return MaskScores(len(indices), scores, dict(enumerate(class_ious(total).tolist())))
