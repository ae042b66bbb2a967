"""Fitting the linear probe on one set of encoded images, and scoring it on another."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.data.loading.pieces import image_of
from dclfw.features.extraction import EncodedBatch
from dclfw.metrics.scores.probe import LinearClassifier, LinearProbe, stacked_counts

_MOST_NAMED = 12  # classes in a note


class ProbeResult(NamedTuple):
    """What one run of the probe gives."""

    scores: dict[str, float]
    """``accuracy`` and ``miou``, which are NaN if they are undefined."""
    classifier: LinearClassifier | None
    """None if nothing could be fitted."""
    first_scored: EncodedBatch | None
    """This rank's first batch of scored images, to draw a picture from."""
    images: list[int]
    """The indices of the scored images of all ranks, in order."""
    counts: Tensor | None
    """(images, classes, 3), their ``class_counts``. None if nothing was scored."""


def run_probe(train: Iterable[EncodedBatch], val: Iterable[EncodedBatch], device: torch.device | str) -> ProbeResult:
    """Fit on the labelled batches ``train``, and score on ``val``. Every rank must call this, with its own share."""
    probe = LinearProbe().to(device)
    for batch in train:
        _add(probe, batch, fit=True)
    first_scored = None
    for batch in val:
        _add(probe, batch, fit=False)
        if first_scored is None:
            first_scored = batch
    scores = {key: float(value) for key, value in probe.compute().items()}
    if not probe.counts:
        return ProbeResult(scores, probe.classifier, first_scored, [], None)
    images, counts = counts_by_image(probe.counts)
    if has_one_class(counts.sum(dim=0)):
        scores["miou"] = math.nan
    return ProbeResult(scores, probe.classifier, first_scored, images, counts)


def _add(probe: LinearProbe, batch: EncodedBatch, fit: bool) -> None:
    assert batch.labels is not None, "the probe takes labelled batches"
    probe.update(batch.features, batch.labels, batch.ids, fit, batch.masks)


def counts_by_image(pieces: Mapping[int, Tensor]) -> tuple[list[int], Tensor]:
    """Add up the counts (classes, ...) of pieces, given by their ids. Return the images' indices and their counts."""
    images, places = torch.tensor([image_of(piece_id) for piece_id in pieces]).unique(return_inverse=True)
    counts = stacked_counts(list(pieces.values()))
    return images.tolist(), counts.new_zeros(len(images), *counts.shape[1:]).index_add_(0, places, counts)


def has_one_class(counts: Tensor) -> bool:
    """Tell whether the labels of some ``class_counts`` hold a single class. Constant features would then score best."""
    return int(counts[:, 2].count_nonzero()) == 1


def unlearned_note(counts: Tensor, fitted: Collection[int], names: Mapping[int, str], draws: int = 1) -> str | None:
    """Return a sentence that names the classes of the scored ``class_counts`` that were not ``fitted``, if any.

    If the scored masks hold a single class, the sentence says that.
    """
    scored = counts[:, 2].nonzero()[:, 0].tolist()
    missing = [index for index in scored if index not in fitted]
    if has_one_class(counts):
        return (
            f"The scored masks hold only class {scored[0]}, so there is no mIoU. Check --data.ignore_index, or give "
            "validation masks with at least two classes."
        )
    if not missing:
        return None
    listed = ", ".join(
        f"{index} ({names[index]!r})" if index in names else str(index) for index in missing[:_MOST_NAMED]
    )
    if len(missing) > _MOST_NAMED:
        listed += f" and {len(missing) - _MOST_NAMED} more"
    labels = "The labels that were fitted on" if draws == 1 else "The labels of some draws"
    return f"{labels} lack class {listed}, which the scored masks hold. Such a class scores 0 for every model."
