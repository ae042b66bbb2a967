"""The training patches of ``linear`` and ``knn``, and which of them are kept under a cap."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core.labels import patch_shares
from dclfw.data.loading.choosing import equal_parts
from dclfw.evaluation.task import from_all_ranks

_SLACK = 1.25  # A pool may grow to so many times its cap before it is trimmed, so that it is not trimmed often.


class PatchSample(NamedTuple):
    """Some patches of one image, on the CPU."""

    features: Tensor
    """(M, D)."""
    shares: Tensor
    """(M, C): how much of each patch each of the image's classes covers."""
    classes: Tensor
    """(C,), the classes that occur in the image."""

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> "PatchSample":
        """Return all patches of a map (D, h, w) whose labels are (H, W)."""
        shares, classes = patch_shares(labels.to(features.device), features.shape[1:])
        return cls(features.cpu().flatten(1).T, shares.cpu(), classes.cpu())

    def only(self, patches: Tensor) -> "PatchSample":
        """Return the patches that have these indices."""
        return PatchSample(self.features[patches], self.shares[patches], self.classes)


def rare_first(shares: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the indices of an image's labelled patches, in a random order that favors those of rare classes.

    A patch's rank is U(0, 1) times the summed numbers of patches that hold each of its classes.
    """
    holds = (shares > 0).double()
    commonness = holds @ holds.sum(dim=0)
    order = (commonness * torch.from_numpy(rng.random(len(shares)))).argsort(stable=True)
    return order[holds[order].any(dim=1)]


class _Pool:
    """Keeps an equal number of the first patches of each sample. What a short sample leaves goes to the others."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._samples: dict[Any, PatchSample] = {}
        self.lengths: dict[Any, int] = {}
        """How many patches each sample had, by its key."""
        self._held = 0
        self._level = cap  # no sample can be asked for more

    def add(self, key: Any, sample: PatchSample) -> None:
        self.lengths[key] = len(sample.shares)
        self._samples[key] = _first(sample, self._level)
        self._held += len(self._samples[key].shares)
        if self._held > _SLACK * self._cap + 2 * len(self._samples):
            self._level = max(equal_parts(list(self.lengths.values()), self._cap)) + 1
            for name, held in self._samples.items():
                self._samples[name] = _first(held, self._level)
            self._held = sum(len(held.shares) for held in self._samples.values())

    def gathered(self, cap: int) -> list[PatchSample]:
        """Return at most ``cap`` patches of all ranks' samples. They are the same on any number of ranks."""
        lengths = dict(from_all_ranks((key, (key, length)) for key, length in self.lengths.items()))
        parts = dict(zip(lengths, equal_parts(list(lengths.values()), cap), strict=True))
        return from_all_ranks((key, _first(held, parts[key])) for key, held in self._samples.items() if parts[key])


def _first(sample: PatchSample, count: int) -> PatchSample:
    return sample if len(sample.shares) <= count else sample.only(torch.arange(count))  # a copy, which frees the rest


def kept_patches(samples: Iterable[tuple[Any, PatchSample]], cap: int) -> list[PatchSample]:
    """Return at most ``cap`` patches of all ranks. Every rank must call this.

    Labelled patches come first, and the others only fill the room that is left.

    Args:
        samples: This rank's samples by keys that can be sorted, each with its most wanted patches first.
        cap: The most patches.
    """
    labelled, blank = _Pool(cap), _Pool(cap)

    def collect() -> Iterator[tuple[Any, int]]:
        for key, sample in samples:
            has_label = sample.shares.any(dim=1)
            labelled.add(key, sample.only(has_label))
            blank.add(key, sample.only(~has_label))
            yield key, labelled.lengths[key]

    lengths = from_all_ranks(collect())
    if not lengths:
        raise UserError("None of the training images can be read with its mask.")
    return labelled.gathered(cap) + blank.gathered(max(0, cap - sum(lengths)))


def joined_shares(samples: Sequence[PatchSample]) -> tuple[Tensor, Tensor]:
    """Return the class shares (patches, classes) of all samples, and those classes. Each covers some patch."""
    classes = torch.cat([torch.zeros(0, dtype=torch.long), *(sample.classes for sample in samples)]).unique()
    lengths = [len(sample.shares) for sample in samples]
    shares = torch.zeros(sum(lengths), len(classes))
    for rows, sample in zip(shares.split(lengths), samples, strict=True):
        rows[:, torch.searchsorted(classes, sample.classes)] = sample.shares
    covered = shares.sum(dim=0) > 0
    if covered.sum() < 2:
        raise UserError(
            f"The training masks hold only the classes {classes[covered].tolist()}, and it takes two. "
            "If --data.ignore_index (255 by default) is a class of yours, set it to null."
        )
    return shares[:, covered], classes[covered]
