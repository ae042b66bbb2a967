"""Dense nearest-neighbor segmentation (Balažević et al., "Towards In-context Scene Understanding", 2023)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.data.loading.choosing import labelled_indices
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.pieces import Pieces
from dclfw.data.views.color import Color
from dclfw.data.views.crop import Crop
from dclfw.evaluation.encoding import encoded_views, frozen
from dclfw.evaluation.patches import PatchSample, joined_shares, kept_patches, rare_first
from dclfw.evaluation.segmentation import Fit, label_draws, score
from dclfw.evaluation.task import TaskInputs, TaskScores
from dclfw.metrics.scores.probe import best_scores

_SIMILARITIES_AT_ONCE = 2**25
_CROP_AREAS = (0.5, 1)
_MILD_COLOR = Color(jitter=0.5, brightness=0.1, contrast=0.1, saturation=0.1, hue=0.1, gray=0)


class Memory(NamedTuple):
    """Training patches: unit-length ``keys`` (M, D), and as ``values`` (M, C) their shares of the ``classes``."""

    keys: Tensor
    values: Tensor
    classes: Tensor
    neighbors: int
    temperature: float

    def predict(self, features: Tensor, size: Sequence[int]) -> Tensor:
        """Return the classes (H, W) of features (D, h, w). Neighbors vote by softmax(cosine / temperature)."""
        queries_at_once = max(1, _SIMILARITIES_AT_ONCE // len(self.keys))
        votes = []
        for queries in F.normalize(features.flatten(1).T).split(queries_at_once):
            cosines, nearest = (queries @ self.keys.T).topk(min(self.neighbors, len(self.keys)))
            weights = (cosines / self.temperature).softmax(dim=1)
            votes.append(torch.einsum("mk,mkc->mc", weights, self.values[nearest]))
        maps = torch.cat(votes).T.unflatten(1, features.shape[1:])
        return self.classes[best_scores(maps, size)]


def evaluate_knn(job: TaskInputs) -> TaskScores:
    """Label each patch by its nearest training patches. Nothing is trained."""
    cap = job.settings.knn.memory_size
    with frozen(job) as cutting:
        memories = [memory_of(job, kept_patches(_samples(job, cutting, drawn), cap)) for drawn in label_draws(job)]
        fits = [Fit(memory.predict, memory.classes.tolist(), len(memory.keys)) for memory in memories]
        return score(job, cutting, fits)


def _samples(job: TaskInputs, cutting: Cutting, drawn: Sequence[int]) -> Iterator[tuple[tuple[int, int], PatchSample]]:
    """Yield the labelled patches of each view, by its pass and its id. The first pass sees all of sparse labels."""
    knn = job.settings.knn
    height, width = job.settings.data.probe_size
    aspect_ratios = (width / height * 3 / 4, width / height * 4 / 3)
    crop = Crop((height, width), _CROP_AREAS, aspect_ratios, flip=0, color=_MILD_COLOR)
    indices = labelled_indices(job.data.train, drawn, knn.memory_size // knn.passes)
    for visit in range(knn.passes):
        seed = job.settings.seed_everything * knn.passes + visit
        pieces = Pieces(job.data.train, cutting, crop, seed, whole_if_sparse=visit == 0)
        for view in encoded_views(job, pieces, indices, f"Encoding, pass {visit + 1} of {knn.passes}"):
            sample = PatchSample.of(view.features, view.labels)
            yield (visit, view.id), sample.only(rare_first(sample.shares, np.random.default_rng((seed, view.id))))


def memory_of(job: TaskInputs, samples: list[PatchSample]) -> Memory:
    """Return the samples as a memory on the job's device."""
    shares, classes = joined_shares(samples)
    keys = F.normalize(torch.cat([sample.features for sample in samples]))
    device = job.fabric.device
    knn = job.settings.knn
    return Memory(keys.to(device), shares.to(device), classes.to(device), knn.neighbors, knn.temperature)
