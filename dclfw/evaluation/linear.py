"""The linear segmentation probe, on a whole data set."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dclfw.base.spacing import evenly_spaced
from dclfw.evaluation.segmentation import (
    Fit,
    PatchSample,
    encoded_views,
    frozen,
    joined_shares,
    label_draws,
    score,
    whole_image,
)
from dclfw.evaluation.task import TaskInputs, TaskScores, from_all_ranks, from_rank_zero
from dclfw.metrics.probe import LinearClassifier, fit_patches, label_size_for


def evaluate_linear(job: TaskInputs) -> TaskScores:
    """Fit on the training images. Beyond ``max_patches``, each gives an equal, random part of its patches."""
    label_size = label_size_for(job.settings.data.probe_size)
    with frozen(job):
        fits = [_fit(job, from_all_ranks(_samples(job, drawn, label_size))) for drawn in label_draws(job)]
        return score(job, fits, label_size)


def _samples(job: TaskInputs, drawn: Sequence[int], label_size: tuple[int, int]) -> Iterator[tuple[int, PatchSample]]:
    """Yield the patches to fit on, by the id of their image."""
    max_patches = job.settings.linear.max_patches
    indices = [drawn[place] for place in evenly_spaced(len(drawn), max_patches)]
    patches_per_image = max_patches // len(indices)
    for view in encoded_views(job, job.data.train, indices, whole_image(job), label_size, "Encoding"):
        sample = PatchSample.of(view.features, view.labels)
        rng = np.random.default_rng((job.settings.seed_everything, view.id))
        kept = np.sort(rng.permutation(len(sample.shares))[:patches_per_image])
        yield view.id, sample.only(torch.from_numpy(kept))


def _fit(job: TaskInputs, samples: list[PatchSample]) -> Fit:
    """Fit the classifier on rank 0, and give it to all ranks."""
    shares, classes = joined_shares(samples)
    device = job.fabric.device

    def fit() -> LinearClassifier:
        with job.progress([], f"Fitting on {len(shares)} patches", 1) as bar:
            fitted = fit_patches([sample.features.T.to(device) for sample in samples], shares.to(device), classes)
            bar.update()
        return fitted.to("cpu")

    return Fit(from_rank_zero(fit).to(device).predict, len(shares))
