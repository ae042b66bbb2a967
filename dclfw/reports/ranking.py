"""How well a measure ranks candidates as the probe does."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dclfw.metrics.health import AGREEMENT, MIOU
from dclfw.reports.comparison import Candidate

DSE, OTHER_SEED = "features/dse", "the other seed's mIoU"
PCR_WHOLE, PCR_APART = "PCR of whole images", "the same, without touching patches"
HARMLESS = "confused patches of one class"
DIRECTIONS = {
    **{AGREEMENT: 1, DSE: 1, "features/effective_rank": 1},
    **dict.fromkeys(("features/pcr", PCR_WHOLE, PCR_APART, "pairs/bound", "pairs/bound_estimate"), -1),
    **dict.fromkeys(("pairs/alpha", "pairs/alpha_estimate", "pairs/mu_k1"), -1),
}
"""For each measure, 1 if its authors take a higher value as better, and -1 if a lower one."""
_RESAMPLES = 2000


class Prediction(NamedTuple):
    rows: int
    rho: float
    """Spearman's rank correlation with mIoU."""
    low: float
    high: float
    """Its 95% interval, from resampling the candidates."""
    lost: float
    """The best mIoU, less that of the candidate which the measure chooses. If it has several, their mean counts."""


def predictions(candidates: Sequence[Candidate], directions: Mapping[str, int] = DIRECTIONS) -> dict[str, Prediction]:
    """Judge each measure on the means over seeds. One seed's mIoU, as a measure of the other's, is the ceiling."""
    scored = [candidate for candidate in candidates if candidate.values(MIOU)]
    miou = np.array([candidate.mean(MIOU) for candidate in scored])
    found = {
        key: predict(np.array([each.mean(key) for each in scored]), miou, sign) for key, sign in directions.items()
    }
    if pairs := [candidate.values(MIOU)[:2] for candidate in scored if len(candidate.rows) > 1]:
        first, second = np.array(pairs).T
        if (there := predict(first, second, 1)) and (back := predict(second, first, 1)):
            found[OTHER_SEED] = there._replace(lost=(there.lost + back.lost) / 2)
    return {key: value for key, value in found.items() if value is not None}


def table_of(found: Mapping[str, Prediction]) -> list[list[str]]:
    """Return a header, and a row for each measure."""
    rows = [
        [key, str(each.rows), f"{each.rho:+.2f}", f"{each.low:+.2f} to {each.high:+.2f}", f"{100 * each.lost:.1f}"]
        for key, each in found.items()
    ]
    return [["measure", "rows", "rho", "95% interval", "mIoU lost"], *rows]


def predict(measure: np.ndarray, miou: np.ndarray, direction: int) -> Prediction | None:
    """Judge one measure, unless it tells fewer than four candidates apart. It is NaN where it is undefined."""
    best, known = miou.max(initial=0), ~np.isnan(measure)
    measure, miou = measure[known], miou[known]
    if len(measure) < 4 or math.isnan(rho := float(_spearman(measure, miou))):
        return None
    draws = np.random.default_rng(0).integers(len(miou), size=(_RESAMPLES, len(miou)))
    low, high = np.nanquantile(_spearman(measure[draws], miou[draws]), (0.025, 0.975))
    chosen = miou[direction * measure == (direction * measure).max()]
    return Prediction(len(miou), rho, float(low), float(high), float(best - chosen.mean()))


def _spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Correlate along the last axis. Twice a centered rank is the count of lower values less that of higher ones."""
    x, y = (
        (a[..., None] > a[..., None, :]).sum(-1) - (a[..., None] < a[..., None, :]).sum(-1) for a in (first, second)
    )
    with np.errstate(invalid="ignore"):
        return (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
