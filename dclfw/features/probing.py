"""Fitting the linear probe on one set of encoded images, and scoring it on another."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.features.extraction import EncodedBatch
from dclfw.metrics.probe import LinearClassifier, LinearProbe, stacked_counts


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
    counts = stacked_counts(list(probe.counts.values())) if probe.counts else None
    return ProbeResult(scores, probe.classifier, first_scored, list(probe.counts), counts)


def _add(probe: LinearProbe, batch: EncodedBatch, fit: bool) -> None:
    assert batch.labels is not None, "the probe takes labelled batches"
    probe.update(batch.features, batch.labels, batch.ids, fit)
