"""The linear segmentation probe, on a whole data set."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.evaluation.segmentation import PatchSample, examples, frozen, joined, label_draws, score, whole_image
from dclfw.evaluation.task import TaskInputs, TaskScores, from_all_ranks, from_rank_zero
from dclfw.metrics.probe import LinearClassifier, class_shares, fit_patches, label_size_for


def evaluate_linear(job: TaskInputs) -> TaskScores:
    """Fit on the training images. Beyond ``max_patches``, each gives an equal, random part of its patches."""
    label_size = label_size_for(job.settings.data.probe_size)
    with frozen(job):
        fits = [_fit(job, from_all_ranks(_samples(job, drawn, label_size))) for drawn in label_draws(job)]
        return score(job, [(classifier.predict, patches) for classifier, patches in fits], label_size)


def _samples(job: TaskInputs, drawn: Sequence[int], label_size: tuple[int, int]) -> Iterator[tuple[int, PatchSample]]:
    most = job.settings.linear.max_patches
    indices = [drawn[place] for place in evenly_spaced(len(drawn), most)]
    for example in examples(job, job.data.train, indices, whole_image(job), label_size, "Encoding"):
        features, labels = example.features.cpu(), example.labels.cpu()
        classes = labels.unique()
        shares = class_shares(labels, classes, features.shape[1:])[:, classes != IGNORE]
        rng = np.random.default_rng((job.settings.seed_everything, example.id))
        kept = torch.from_numpy(np.sort(rng.permutation(len(shares))[: most // len(indices)]))
        yield example.id, PatchSample(features.flatten(1).T[kept], shares[kept], classes[classes != IGNORE])


def _fit(job: TaskInputs, samples: list[PatchSample]) -> tuple[LinearClassifier, int]:
    shares, classes = joined(samples)
    device = job.fabric.device

    def fit() -> list[torch.Tensor]:
        for _ in job.progress([None], f"Fitting on {len(shares)} patches", 1):
            fitted = fit_patches([sample.features.T.to(device) for sample in samples], shares.to(device), classes)
        return [part.cpu() for part in fitted]

    return LinearClassifier(*(part.to(device) for part in from_rank_zero(fit))), len(shares)
