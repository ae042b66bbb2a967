"""The linear segmentation probe, on a whole data set."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dclfw.core.geometry import is_sparse
from dclfw.data.loading.choosing import labelled_indices
from dclfw.data.loading.pieces import Pieces
from dclfw.evaluation.encoding import encoded_views, frozen, whole_image
from dclfw.evaluation.patches import PatchSample, joined_shares, kept_patches, rare_first
from dclfw.evaluation.segmentation import Fit, label_draws, score
from dclfw.evaluation.task import TaskInputs, TaskScores, from_rank_zero
from dclfw.metrics.scores.probe import LinearClassifier, fit_patches


def evaluate_linear(job: TaskInputs) -> TaskScores:
    """Fit on the training images. Beyond ``max_patches``, each gives an equal, random part of its labelled patches."""
    cap = job.settings.linear.max_patches
    with frozen(job) as cutting:
        pieces = Pieces(job.data.train, cutting, whole_image(job))
        fits = [_fit(job, kept_patches(_samples(job, pieces, drawn), cap)) for drawn in label_draws(job)]
        return score(job, cutting, fits)


def _samples(job: TaskInputs, pieces: Pieces, drawn: Sequence[int]) -> Iterator[tuple[int, PatchSample]]:
    """Yield the patches of each piece in a random order, by its id. Of sparse labels, rare classes come early."""
    indices = labelled_indices(job.data.train, drawn, job.settings.linear.max_patches)
    for view in encoded_views(job, pieces, indices, "Encoding"):
        sample = PatchSample.of(view.features, view.labels)
        rng = np.random.default_rng((job.settings.seed_everything, view.id))
        order = torch.from_numpy(rng.permutation(len(sample.shares)))
        if is_sparse(view.labels):
            order = torch.cat([rare_first(sample.shares, rng), order[~sample.shares[order].any(dim=1)]])
        yield view.id, sample.only(order)


def _fit(job: TaskInputs, samples: list[PatchSample]) -> Fit:
    """Fit the classifier on rank 0, and give it to all ranks. Patches without labels count in its standardization."""
    shares, classes = joined_shares(samples)
    device = job.fabric.device

    def fit() -> LinearClassifier:
        with job.progress([], f"Fitting on {len(shares)} patches", 1) as bar:
            fitted = fit_patches([sample.features.T.to(device) for sample in samples], shares.to(device), classes)
            bar.update()
        return fitted.to("cpu")

    return Fit(from_rank_zero(fit).to(device).predict, classes.tolist(), len(shares))
