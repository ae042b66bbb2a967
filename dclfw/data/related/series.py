"""Which series of numbered images are clips or scenes.

The photographs of a class are alike too, but their order means nothing. So a series counts only if each image has more
in common with the next one than with one that is a few numbers away. Each sign of that is weighed as a log-likelihood
ratio.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dclfw.base.spacing import evenly_spaced
from dclfw.data.related.likeness import LEAST_OVERLAP, LEAST_SEAM, OVERLAP_REACH, distance, is_plain, overlap, seams
from dclfw.data.related.names import Series
from dclfw.data.related.thumbnails import SIDE, Thumbnails

_MOST_PAIRS = 64  # of one series
_FARTHER = 6  # numbers between an image and the one that its neighbor must beat; a sorted class is longer than that
_MARGIN = 0.2  # by which a neighbor's overlap or seam must be the better one
# How often a neighbor shows each sign in a clip or scene, and how often by chance.
_RATES = np.array([(0.85, 0.5), (0.6, 0.04), (0.55, 0.06)])  # nearer colors, an overlap, a seam
_SURE = math.log(2000)  # so that hardly one of a thousand classes passes by chance
_DOUBTFUL = -2.0  # down to here, a series goes with the others of its set
_MOSTLY_COPIES = 0.9
_CUT = 2.5  # how many times as much as before and after it the colors change at a cut


def related_series(series: Sequence[Series], thumbnails: Thumbnails, groups: np.ndarray) -> list[Series]:
    """Return the series that are clips or scenes. Neighbors that share one of the ``groups`` already are no sign."""
    if not series:
        return []
    is_blank = ~thumbnails.gray.flatten(1).any(dim=1).numpy()
    trials = [_trials([place for place in one.members if not is_blank[place]], groups) for one in series]
    signs = _signs(thumbnails, torch.from_numpy(np.concatenate(trials)))
    hit, miss = np.log(_RATES[:, 0] / _RATES[:, 1]), np.log((1 - _RATES[:, 0]) / (1 - _RATES[:, 1]))
    ends = np.cumsum([len(rows) for rows in trials])[:-1]
    ratios = np.array([part.sum(axis=0) for part in np.split(np.where(signs, hit, miss), ends)])  # (series, signs)
    is_related = (ratios > _SURE).any(axis=1)
    is_related |= np.array([_share_joined(one.members, groups) >= _MOSTLY_COPIES for one in series])
    if len(series) > 1:
        is_sign_of_the_set = ratios.clip(-_SURE, _SURE).sum(axis=0) > _SURE
        is_related |= (ratios[:, is_sign_of_the_set] > _DOUBTFUL).any(axis=1)
    return [one for one, related in zip(series, is_related, strict=True) if related]


def shots_of(series: Series, thumbnails: Thumbnails) -> list[Series]:
    """Divide a series where its pictures change abruptly, as they do where several clips are numbered through."""
    colors = thumbnails.colors[series.members]
    changes = distance(colors[:-1], colors[1:]).numpy()
    around = np.maximum(np.maximum(changes[:-2], changes[2:]), np.median(changes))
    cuts = np.flatnonzero(changes[1:-1] > _CUT * around) + 2
    # Tiles change abruptly at the end of each row, but the rows continue each other.
    shots = [shot.tolist() for shot in np.split(np.array(series.members), cuts)]
    if len(shots) == 1 or _continue_each_other(shots, thumbnails):
        return [series]
    return [Series(f"{series.key} {number}", shot) for number, shot in enumerate(shots)]


def _continue_each_other(shots: Sequence[Sequence[int]], thumbnails: Thumbnails) -> bool:
    pairs = [pair for one, other in pairwise(shots) for pair in zip(one, other, strict=False)]
    first, second = thumbnails.gray[torch.tensor([pairs[place] for place in evenly_spaced(len(pairs), _MOST_PAIRS)]).T]
    is_seam = (seams(first, second) - seams(second, first).clamp(min=0)).amax(dim=1) > LEAST_SEAM
    return bool((is_seam | (overlap(first, second, OVERLAP_REACH) > LEAST_OVERLAP)).float().mean() > 1 / 2)


def _trials(members: Sequence[int], groups: np.ndarray) -> np.ndarray:
    """Return rows of an image, the next one, and one that is farther away."""
    step = min(_FARTHER, len(members) // 2)
    rows = []
    for place, (image, neighbor) in enumerate(pairwise(members)):
        if step > 1:
            farther = members[place + step if place + step < len(members) else place - step]
        else:  # the series is too short to have one
            farther = _stranger(image, len(groups))
        if groups[image] != groups[neighbor]:
            rows.append((image, neighbor, farther))
    return np.array([rows[place] for place in evenly_spaced(len(rows), _MOST_PAIRS)], np.int64).reshape(-1, 3)


def _signs(thumbnails: Thumbnails, trials: Tensor) -> np.ndarray:
    """Tell for each trial (T, 3) whether the neighbor has nearer colors, overlaps the image, and continues it."""
    signs = []
    for chunk in trials.split(4 * _MOST_PAIRS):
        colors, neighbor_colors, farther_colors = thumbnails.colors[chunk.T]
        image, neighbor, farther = thumbnails.gray[chunk.T]
        is_nearer = distance(colors, neighbor_colors) < distance(colors, farther_colors)
        overlaps = _overlaps(image, neighbor, farther, thumbnails.gray[_stranger(chunk[:, 0], len(thumbnails.gray))])
        # A horizon runs on from any image into any other, but then it does so in both orders.
        seam = seams(image, neighbor)
        continues = ((seam > LEAST_SEAM) & (seam > seams(neighbor, image) + _MARGIN)).any(dim=1)
        signs.append(torch.stack([is_nearer, overlaps, continues], dim=1))
    return torch.cat(signs).numpy()


def _overlaps(image: Tensor, neighbor: Tensor, farther: Tensor, stranger: Tensor) -> Tensor:
    """Tell whether each image shares a part with its neighbor, and not only a pattern that others have too."""
    shared = overlap(image, neighbor, OVERLAP_REACH)
    found = (shared > LEAST_OVERLAP) & ~is_plain(image)
    image, neighbor, to_beat = image[found], neighbor[found], shared[found] - _MARGIN
    beats_farther = overlap(image, farther[found], OVERLAP_REACH) < to_beat
    # In a small scene all tiles overlap, but unlike the pictures of a class they do so only when shifted.
    is_shifted = overlap(image, neighbor, SIDE // 8) < to_beat - _MARGIN
    beats_stranger = overlap(image, stranger[found], OVERLAP_REACH) < to_beat - _MARGIN
    return found.masked_scatter(found, beats_farther | (is_shifted & beats_stranger))


def _stranger(place: Any, count: int) -> Any:
    """Return the place half the set away from one place, or from each of several."""
    return (place + count // 2) % count


def _share_joined(members: Sequence[int], groups: np.ndarray) -> float:
    return float(np.mean(np.diff(groups[members]) == 0))
