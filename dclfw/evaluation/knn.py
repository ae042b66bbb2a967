"""Dense nearest-neighbor segmentation (Balažević et al., "Towards In-context Scene Understanding", 2023)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.spacing import evenly_spaced
from dclfw.data.views.color import Color
from dclfw.data.views.crop import Crop
from dclfw.evaluation.segmentation import Fit, PatchSample, encoded_views, frozen, joined_shares, label_draws, score
from dclfw.evaluation.task import TaskInputs, TaskScores, from_all_ranks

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
        return self.classes[F.interpolate(maps[None], tuple(size), mode="bilinear")[0].max(dim=0).indices]


def evaluate_knn(job: TaskInputs) -> TaskScores:
    """Label each patch by its nearest training patches. Nothing is trained."""
    with frozen(job):
        memories = [_memory(job, from_all_ranks(_samples(job, drawn))) for drawn in label_draws(job)]
        return score(job, [Fit(memory.predict, len(memory.keys)) for memory in memories], job.settings.data.probe_size)


def rare_first(shares: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the indices of an image's labelled patches, in a random order that favors those of rare classes.

    A patch's rank is U(0, 1) times the summed numbers of patches that hold each of its classes.
    """
    holds = (shares > 0).double()
    commonness = holds @ holds.sum(dim=0)
    order = (commonness * torch.from_numpy(rng.random(len(shares)))).argsort(stable=True)
    return order[holds[order].any(dim=1)]


def labels_under(labels: Tensor, box: Tensor) -> Tensor:
    """Return the part of the labels (H, W) that a crop's box covers, enlarged to (H, W) again."""
    x0, y0, x1, y1 = box.tolist()

    def nearest(start: float, end: float, length: int) -> Tensor:
        return (start * length + (torch.arange(length) + 0.5) * (end - start)).long().clamp(0, length - 1)

    return labels[nearest(y0, y1, labels.shape[0])][:, nearest(x0, x1, labels.shape[1])]


def _samples(job: TaskInputs, drawn: Sequence[int]) -> Iterator[tuple[tuple[int, int], PatchSample]]:
    """Yield the patches to remember, by their pass and the id of their image."""
    knn = job.settings.knn
    height, width = job.settings.data.probe_size
    aspect_ratios = (width / height * 3 / 4, width / height * 4 / 3)
    crop = Crop((height, width), _CROP_AREAS, aspect_ratios, flip=0, color=_MILD_COLOR)
    indices = [drawn[place] for place in evenly_spaced(len(drawn), knn.memory_size // knn.passes)]
    patches_per_view = knn.memory_size // (knn.passes * len(indices))
    for visit in range(knn.passes):
        seed = job.settings.seed_everything * knn.passes + visit
        title = f"Encoding, pass {visit + 1} of {knn.passes}"
        for view in encoded_views(job, job.data.train, indices, crop, (height, width), title, seed):
            sample = PatchSample.of(view.features, labels_under(view.labels.cpu(), view.box))
            order = rare_first(sample.shares, np.random.default_rng((seed, view.id)))
            yield (visit, view.id), sample.only(order[:patches_per_view])


def _memory(job: TaskInputs, samples: list[PatchSample]) -> Memory:
    shares, classes = joined_shares(samples)
    keys = F.normalize(torch.cat([sample.features for sample in samples]))
    device = job.fabric.device
    knn = job.settings.knn
    return Memory(keys.to(device), shares.to(device), classes.to(device), knn.neighbors, knn.temperature)
