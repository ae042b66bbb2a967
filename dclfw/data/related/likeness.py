"""Measures of what two thumbnails share. Each takes P pairs at once."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.data.related.thumbnails import SIDE

OVERLAP_REACH = 3 * SIDE // 4
"""The shift at which two frames or tiles still share a quarter."""
LEAST_OVERLAP = 0.5
LEAST_SEAM = 0.5
"""These two are what neighbors in a clip or scene often reach, and other images seldom."""

_FINE_BLUR = 0.8  # in pixels; it lets a shift by half a pixel pass
_COARSE_BLUR = 1.6
_FAINTEST_DETAIL = 0.01  # of an image's deviation; what is fainter is compression noise on a plain area
FEWEST_DETAILS = 150  # pixels with detail, without which a match may well be chance
_PLAIN_BELOW = 0.25  # the share of pixels with detail, which the outline of one large shape nearly reaches
_PAIRS_AT_ONCE = 64


@cache
def blur_matrix(sigma: float) -> Tensor:
    """Return the matrix (SIDE, SIDE) that blurs a column."""
    places = torch.arange(SIDE, dtype=torch.float32)
    weights = torch.exp(-((places[:, None] - places) ** 2) / (2 * sigma**2))
    weights = torch.where(weights > 1e-6, weights, 0)  # denormal numbers are slow
    return weights / weights.sum(dim=1, keepdim=True)


def details(gray: Tensor) -> Tensor:
    """Return for each pixel of (P, SIDE, SIDE) whether it is brighter (1) or darker (-1) than those around it.

    A plain area gives 0. Faint texture counts as much as a strong edge, so that a common outline makes no match.
    """
    gray = gray.float()
    fine, coarse = blur_matrix(_FINE_BLUR), blur_matrix(_COARSE_BLUR)
    return torch.tanh((fine @ gray @ fine.T - coarse @ gray @ coarse.T) / (2 * _FAINTEST_DETAIL))


def is_plain(gray: Tensor) -> Tensor:
    """Tell which thumbnails have so little detail that another may match them by chance, if it is shifted."""
    return details(gray).square().mean(dim=(1, 2)) < _PLAIN_BELOW


def overlap(first: Tensor, second: Tensor, reach: int) -> Tensor:
    """Return the correlation (P,) of two images' details where they overlap, at the best shift up to ``reach``."""
    shifts = torch.arange(-reach, reach + 1)
    moved = torch.arange(SIDE) - shifts[:, None]
    inside = ((moved >= 0) & (moved < SIDE)).float()  # (shifts, SIDE): the rows of the first that the second covers
    size = (SIDE + reach, SIDE + reach)
    is_large = inside.sum(dim=1)[:, None] * inside.sum(dim=1) >= SIDE * (SIDE - reach)
    best = [torch.zeros(0)]
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        one, other = (details(gray[start : start + _PAIRS_AT_ONCE]) for gray in (first, second))
        products = torch.fft.irfft2(torch.fft.rfft2(one, size) * torch.fft.rfft2(other, size).conj(), size)
        products = products[:, shifts][:, :, shifts]
        energy = inside @ one.square() @ inside.T
        other_energy = (inside @ other.square() @ inside.T).flip(1, 2)
        correlations = products / (energy * other_energy).sqrt().clamp(min=FEWEST_DETAILS)
        best.append((correlations * is_large).amax(dim=(1, 2)))
    return torch.cat(best)


def seams(first: Tensor, second: Tensor) -> Tensor:
    """Return how well the second image continues the first (P, 2), to the right and downward, from -1 to 1."""
    ends = torch.stack([first[:, :, -1], first[:, -1]], dim=1).float()
    starts = torch.stack([second[:, :, 0], second[:, 0]], dim=1).float()
    smooth = blur_matrix(4 * _COARSE_BLUR).T
    return F.cosine_similarity(ends - ends @ smooth, starts - starts @ smooth, dim=2, eps=_FAINTEST_DETAIL)


def distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean difference (P,) of two images' colors, place by place."""
    return (first - second).abs().mean(dim=(1, 2, 3))
