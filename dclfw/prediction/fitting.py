"""Fitting a head to labelled images, and scoring it on those that it has not seen."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw.base.errors import UserError
from dclfw.features.tiles import Tiling
from dclfw.metrics.scores.probe import PENALTY, LinearClassifier, fit_patches, stacked_counts
from dclfw.prediction.examples import Example, classes_in
from dclfw.prediction.head import MaskHead

_FEW_IMAGES_PENALTY = 0.25  # divided by three more than the number of images
_COARSER_SHARE = 0.15  # how much a scale's logits count beside those of the next finer one
_MOST_PATCHES = 65_536
_MOST_FOLDS = 12
_FEWEST_FOLDS = 4


def fit_head(examples: Sequence[Example], tilings: Sequence[Tiling], images: int | None = None) -> MaskHead:
    """Fit a classifier for each tiling on examples, which are of so many different ``images``. By default, all are."""
    classes = _classes_of(examples)
    check_two_classes(classes.tolist())
    generator = torch.Generator().manual_seed(0)
    penalty = max(PENALTY, _FEW_IMAGES_PENALTY / ((images or len(examples)) + 3))
    classifiers = [_fit_level(examples, level, classes, penalty, generator) for level in range(len(tilings))]
    weights = torch.stack([classifier.weight.T for classifier in classifiers])
    biases = torch.stack([classifier.bias for classifier in classifiers])
    shares = _COARSER_SHARE ** torch.arange(len(tilings)).flip(0)
    shares /= shares.sum()
    weights, biases = weights * shares[:, None, None], biases * shares[:, None]
    return MaskHead(tilings, weights.float(), biases.float(), classes, follows_edges=True)


def check_two_classes(classes: Sequence[int]) -> None:
    """Refuse masks that hold nothing to tell apart."""
    if len(classes) < 2:
        raise UserError(
            f"The masks hold only the classes {classes}, and it takes two. If --data.ignore_index (255 by default) is "
            "a class of yours, set it to null."
        )


def folds_for(groups: int) -> int:
    """Return the number of folds: one for each group up to 12, and then fewer, as each takes longer, down to 4."""
    return min(groups, max(_FEWEST_FOLDS, _MOST_FOLDS**2 // groups))


def cross_validate(examples: Sequence[Example], tilings: Sequence[Tiling], groups: Sequence[int]) -> Tensor:
    """Return (examples, classes, 3): the ``class_counts`` of each under a head that was fitted without its group.

    There must be two groups or more, and every example must have a labelled pixel.
    """
    numbers = sorted(set(groups))
    folds = folds_for(len(numbers))
    fold_of = [numbers.index(group) % folds for group in groups]
    counts = {}
    for fold in tqdm(range(folds), "Cross-validating", unit="fold"):
        fitted = [example for example, own in zip(examples, fold_of, strict=True) if own != fold]
        classes = _classes_of(fitted)
        head = fit_head(fitted, tilings) if len(classes) > 1 else None
        for place, (maps, tally, guide) in enumerate(examples):
            if fold_of[place] == fold:
                if head is None:
                    predicted = classes.expand(tally.grid)
                else:
                    predicted = head.classify(maps, *tally.grid, guide).labels
                counts[place] = tally.counts(predicted)
    return stacked_counts([counts[place] for place in range(len(examples))])


def _fit_level(
    examples: Sequence[Example], level: int, classes: Tensor, penalty: float, generator: torch.Generator
) -> LinearClassifier:
    """Fit the probe on the maps of one tiling. Of too many patches, those of the common classes are thinned out."""

    def shares_of(example: Example) -> Tensor:
        return example.tally.shares(classes, example.maps[level].shape[1:])

    areas = torch.zeros(len(classes))
    patches = torch.zeros(len(classes))
    for example in examples:
        shares = shares_of(example)
        areas += shares.sum(dim=0)
        patches += (shares > 0).sum(dim=0)
    chances = (_quota(patches) / patches).clamp(max=1) if areas.sum() > _MOST_PATCHES else torch.ones(len(classes))

    kept_features = []
    kept_shares = []
    for example in examples:
        shares = shares_of(example)
        chance = ((shares > 0) * chances).amax(dim=1)
        is_kept = torch.rand(len(chance), generator=generator) < chance
        kept_features.append(example.maps[level].flatten(1)[:, is_kept])
        kept_shares.append(shares[is_kept] / chance[is_kept, None])  # each stands for those that were left out
    # A class counts only by the square root of its area, because mIoU counts all classes alike.
    return fit_patches(kept_features, torch.cat(kept_shares) / areas.sqrt(), classes, penalty)


def _quota(patches: Tensor) -> float:
    """Return how many patches a class may keep, given how many (classes,) each has. What one lacks goes to the rest."""
    ordered = patches.sort().values
    of_rarer = ordered.cumsum(dim=0) - ordered
    return float(((_MOST_PATCHES - of_rarer) / torch.arange(len(ordered), 0, -1)).max())


def _classes_of(examples: Sequence[Example]) -> Tensor:
    """Return the classes that occur in the labels, in order."""
    return classes_in(torch.cat([torch.zeros(0, dtype=torch.int32), *(example.tally.classes for example in examples)]))
