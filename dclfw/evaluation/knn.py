"""Dense nearest-neighbor segmentation (Balažević et al., "Towards In-context Scene Understanding", 2023)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.data.views.color import Color
from dclfw.data.views.crop import Crop
from dclfw.evaluation.segmentation import PatchSample, examples, frozen, joined, label_draws, score
from dclfw.evaluation.task import TaskInputs, TaskScores, from_all_ranks
from dclfw.metrics.probe import class_shares

_SIMILARITIES_AT_ONCE = 2**25


class Memory(NamedTuple):
    """Training patches: unit-length ``keys`` (M, D), and as ``values`` (M, C) their shares of the ``classes``."""

    keys: Tensor
    values: Tensor
    classes: Tensor
    neighbors: int
    temperature: float

    def predict(self, features: Tensor, size: Sequence[int]) -> Tensor:
        """(D, h, w) to classes (H, W): the neighbors' values, weighted by softmax(cosine / temperature)."""
        votes = []
        for queries in F.normalize(features.flatten(1).T).split(max(1, _SIMILARITIES_AT_ONCE // len(self.keys))):
            cosines, nearest = (queries @ self.keys.T).topk(min(self.neighbors, len(self.keys)))
            votes.append(torch.einsum("mk,mkc->mc", (cosines / self.temperature).softmax(dim=1), self.values[nearest]))
        maps = torch.cat(votes).T.unflatten(1, features.shape[1:])
        return self.classes[F.interpolate(maps[None], tuple(size), mode="bilinear")[0].max(dim=0).indices]


def evaluate_knn(job: TaskInputs) -> TaskScores:
    """Label each patch by its nearest training patches. Nothing is trained."""
    with frozen(job):
        memories = [_memory(job, from_all_ranks(_samples(job, drawn))) for drawn in label_draws(job)]
        return score(job, [(memory.predict, len(memory.keys)) for memory in memories], job.settings.data.probe_size)


def rare_first(shares: Tensor, rng: np.random.Generator) -> Tensor:
    """An image's labelled patches, by U(0, 1) times the number of patches that hold each of their classes."""
    holds = (shares > 0).double()
    order = (holds @ holds.sum(dim=0) * torch.from_numpy(rng.random(len(shares)))).argsort(stable=True)
    return order[holds[order].any(dim=1)]


def labels_under(labels: Tensor, box: Tensor) -> Tensor:
    """The part of (H, W) that a crop's box covers, again as (H, W)."""
    x0, y0, x1, y1 = box.tolist()

    def nearest(start: float, end: float, length: int) -> Tensor:
        return (start * length + (torch.arange(length) + 0.5) * (end - start)).long().clamp(0, length - 1)

    return labels[nearest(y0, y1, labels.shape[0])][:, nearest(x0, x1, labels.shape[1])]


def _samples(job: TaskInputs, drawn: Sequence[int]) -> Iterator[tuple[tuple[int, int], PatchSample]]:
    knn, (height, width) = job.settings.knn, job.settings.data.probe_size
    color = Color(jitter=0.5, brightness=0.1, contrast=0.1, saturation=0.1, hue=0.1, gray=0)
    crop = Crop((height, width), (0.5, 1), (width / height * 3 / 4, width / height * 4 / 3), flip=0, color=color)
    indices = [drawn[place] for place in evenly_spaced(len(drawn), knn.memory_size // knn.passes)]
    for visit in range(knn.passes):
        seed, title = job.settings.seed_everything * knn.passes + visit, f"Encoding, pass {visit + 1} of {knn.passes}"
        for example in examples(job, job.data.train, indices, crop, (height, width), title, seed):
            features, labels = example.features.cpu(), labels_under(example.labels.cpu(), example.box)
            classes = labels.unique()
            shares = class_shares(labels, classes, features.shape[1:])[:, classes != IGNORE]
            order = rare_first(shares, np.random.default_rng((seed, example.id)))
            kept = order[: knn.memory_size // (knn.passes * len(indices))]
            yield (
                (visit, example.id),
                PatchSample(features.flatten(1).T[kept], shares[kept], classes[classes != IGNORE]),
            )


def _memory(job: TaskInputs, samples: list[PatchSample]) -> Memory:
    shares, classes = joined(samples)
    keys = F.normalize(torch.cat([sample.features for sample in samples]))
    device, knn = job.fabric.device, job.settings.knn
    return Memory(keys.to(device), shares.to(device), classes.to(device), knn.neighbors, knn.temperature)
