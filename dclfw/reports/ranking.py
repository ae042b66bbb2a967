"""How well a measure ranks candidates as the probe does."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dclfw.metrics.health import AGREEMENT, MIOU
from dclfw.reports.comparison import FEWEST_ROWS, Candidate

# The names of the measures that only the studies compute.
DSE = "features/dse"
OTHER_SEED = "the other seed's mIoU"
PCR_WHOLE = "PCR of whole images"
PCR_APART = "the same, without touching patches"
HARMLESS = "confused patches of one class"

DIRECTIONS = {
    AGREEMENT: 1,
    DSE: 1,
    "features/effective_rank": 1,
    "features/pcr": -1,
    PCR_WHOLE: -1,
    PCR_APART: -1,
    "graph/bound": -1,
    "graph/bound_estimate": -1,
    "pairs/bound": -1,
    "pairs/bound_estimate": -1,
    "pairs/alpha": -1,
    "pairs/alpha_estimate": -1,
    "pairs/mu_k1": -1,
}
"""For each measure, 1 if its authors take a higher value as better, and -1 if a lower one."""
_RESAMPLES = 2000


class Prediction(NamedTuple):
    """How well one measure predicts mIoU."""

    rows: int
    """The number of candidates that have the measure."""
    rho: float
    """Spearman's rank correlation with mIoU."""
    low: float
    high: float
    """The 95% interval of rho, from resampling the candidates."""
    lost: float
    """The best mIoU, less that of the candidate which the measure chooses. Of tied ones, the mean counts."""


def predictions(candidates: Sequence[Candidate], directions: Mapping[str, int] = DIRECTIONS) -> dict[str, Prediction]:
    """Judge each measure on the means over seeds. One seed's mIoU, as a measure of the other's, is the ceiling."""
    scored = [candidate for candidate in candidates if candidate.values(MIOU)]
    miou = np.array([candidate.mean(MIOU) for candidate in scored])
    by_measure = {}
    for key, direction in directions.items():
        measure = np.array([candidate.mean(key) for candidate in scored])
        by_measure[key] = predict(measure, miou, direction)
    by_measure[OTHER_SEED] = _by_the_other_seed(scored)
    return {key: prediction for key, prediction in by_measure.items() if prediction is not None}


def _by_the_other_seed(candidates: Sequence[Candidate]) -> Prediction | None:
    """Judge one seed's mIoU as a measure of another seed's. What is lost is the mean of both directions."""
    two_seeds = [candidate.values(MIOU)[:2] for candidate in candidates if len(candidate.rows) > 1]
    if not two_seeds:
        return None
    first, second = np.array(two_seeds).T
    forward = predict(first, second, 1)
    backward = predict(second, first, 1)
    if forward is None or backward is None:
        return None
    return forward._replace(lost=(forward.lost + backward.lost) / 2)


def table_of(by_measure: Mapping[str, Prediction]) -> list[list[str]]:
    """Return a header, and a row for each measure."""
    table = [["measure", "rows", "rho", "95% interval", "mIoU lost"]]
    for key, (rows, rho, low, high, lost) in by_measure.items():
        table.append([key, str(rows), f"{rho:+.2f}", f"{low:+.2f} to {high:+.2f}", f"{100 * lost:.1f}"])
    return table


def predict(measure: np.ndarray, miou: np.ndarray, direction: int) -> Prediction | None:
    """Judge one measure. Return None if too few candidates have it, or if it is the same for all.

    Args:
        measure: Its value for each candidate, with NaN where it is undefined.
        miou: The mIoU of each candidate.
        direction: 1 if a higher value is taken as better, and -1 if a lower one is.
    """
    best_miou = miou.max(initial=0)
    is_known = ~np.isnan(measure)
    measure = measure[is_known]
    miou = miou[is_known]
    if len(measure) < FEWEST_ROWS:
        return None
    rho = float(_spearman(measure, miou))
    if math.isnan(rho):
        return None
    draws = np.random.default_rng(0).integers(len(miou), size=(_RESAMPLES, len(miou)))
    low, high = np.nanquantile(_spearman(measure[draws], miou[draws]), (0.025, 0.975))
    merit = direction * measure
    chosen_miou = miou[merit == merit.max()].mean()
    return Prediction(len(miou), rho, float(low), float(high), float(best_miou - chosen_miou))


def _spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the rank correlation along the last axis, or NaN where one side is constant."""
    x = _doubled_ranks(first)
    y = _doubled_ranks(second)
    with np.errstate(invalid="ignore"):
        return (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1))


def _doubled_ranks(values: np.ndarray) -> np.ndarray:
    """Return twice each value's centered rank along the last axis: the count of lower values less that of higher."""
    lower = (values[..., None, :] < values[..., None]).sum(-1)
    higher = (values[..., None, :] > values[..., None]).sum(-1)
    return lower - higher
