"""What a set of runs says: means and spreads, a recommendation, and which metrics follow the probe."""

import math
import statistics
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import torch
from torchmetrics.functional import spearman_corrcoef

from dclfw.metrics.health import AGREEMENT, MIOU, doubt, measure_of

SURROGATES = (AGREEMENT, "pairs/bound", "pairs/bound_estimate", "features/pcr", "val/loss", "features/effective_rank")
UNTRAINED, START = "untrained", "start"

WITHOUT_A_MEASURE = (
    "There is no clear winner without labels or a reference, because the bound, PCR, the loss and the effective rank "
    "do not predict mIoU on real images. Give a folder with masks as --data.monitor_root, or a --pairs.reference, such "
    "as facebook/dinov2-small, that is neither the start nor the teacher."
)
_OF_AGREEMENT = " Agreement varies less between seeds than mIoU does, so a small lead may not show in mIoU."


class Outcome(NamedTuple):
    """One run."""

    name: str
    seed: int
    loss_scale: str
    """Equal for runs whose losses can be compared."""
    aligned: bool
    values: Mapping[str, float] = MappingProxyType({})
    untrained: Mapping[str, float] = MappingProxyType({})
    error: str | None = None
    pretrained: bool = False
    """Whether it began with trained weights."""


class Candidate(NamedTuple):
    """The finished runs of one strategy or method."""

    name: str
    loss_scale: str
    aligned: bool
    rows: Sequence[Mapping[str, float]]

    def values(self, key: str) -> list[float]:
        """The seeds' values, or none unless every seed has one."""
        return [row[key] for row in self.rows] if all(key in row for row in self.rows) else []

    def mean(self, key: str) -> float:
        return statistics.fmean(self.values(key)) if self.values(key) else math.nan

    def spread(self, key: str) -> float:
        """The standard deviation over seeds."""
        return statistics.stdev(self.values(key)) if len(self.rows) > 1 and math.isfinite(self.mean(key)) else math.nan


class Round(NamedTuple):
    """The candidates that were trained for this many steps."""

    steps: int
    candidates: Sequence[Candidate]

    def scores(self) -> dict[str, float]:
        """Return their mean scores, from the best to the worst."""
        return {each.name: each.mean(str(common_measure(self.candidates))) for each in ranked(self.candidates)}


class Correlation(NamedTuple):
    """Spearman's rho over candidates, with its 95% interval."""

    rows: int
    rho: float
    low: float
    high: float


def candidates_of(outcomes: Sequence[Outcome]) -> list[Candidate]:
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.error is None:
            groups.setdefault(outcome.name, []).append(outcome)
    return [
        Candidate(name, runs[0].loss_scale, runs[0].aligned, [run.values for run in runs])
        for name, runs in groups.items()
    ]


def untrained_of(outcomes: Sequence[Outcome]) -> Candidate:
    """Return the networks before training, with the metrics that do not depend on the pairs or the loss.

    They are those of the candidate with the best pretrained start, or else of the first candidate.
    """
    runs = sorted(
        (run for run in outcomes if run.untrained),
        key=lambda run: -run.pretrained * (1 + run.untrained.get(measure_of(run.untrained) or MIOU, 0)),
    )
    rows = [run.untrained for run in runs if run.name == runs[0].name]
    kept = [{key: value for key, value in row.items() if key.startswith(("features/", "probe/"))} for row in rows]
    return Candidate(START if runs and runs[0].pretrained else UNTRAINED, "", True, kept)


def by_loss_scale(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    scales = dict.fromkeys(candidate.loss_scale for candidate in candidates)
    return [[candidate for candidate in candidates if candidate.loss_scale == scale] for scale in scales]


def correlation(candidates: Sequence[Candidate], key: str) -> Correlation | None:
    """Of ``key`` with mIoU. The interval is Fisher's, with the error of Bonett and Wright (2000). It takes 4 rows."""
    points = [(candidate.mean(key), candidate.mean(MIOU)) for candidate in candidates]
    table = torch.tensor([point for point in points if not any(map(math.isnan, point))], dtype=torch.float64)
    if len(table) < 4 or any(len(column.unique()) < 2 for column in table.T):
        return None
    rho = float(spearman_corrcoef(*table.T))
    # At rho = 1 Fisher's interval would be a point, so it is taken from one swap of neighbors away.
    center = math.copysign(min(abs(rho), 1 - 12 / (len(table) ** 3 - len(table))), rho)
    margin = 1.96 * math.sqrt((1 + center**2 / 2) / (len(table) - 3))
    low, high = (math.tanh(math.atanh(center) + side * margin) for side in (-1, 1))
    return Correlation(len(table), rho, min(low, rho), max(high, rho))


def correlations(candidates: Sequence[Candidate]) -> dict[str, Correlation]:
    """For each surrogate that has one. The loss gets one per scale."""
    found = {key: correlation(candidates, key) for key in SURROGATES if key != "val/loss"}
    groups = by_loss_scale(candidates)
    for number, group in enumerate(groups, start=1):
        found["val/loss" if len(groups) == 1 else f"val/loss [{number}]"] = correlation(group, "val/loss")
    return {key: value for key, value in found.items() if value is not None}


def common_measure(candidates: Sequence[Candidate]) -> str | None:
    """Return the key that can judge every run: the probe's, or else an agreement that is not circular."""
    keys = {measure_of(row) for candidate in candidates for row in candidate.rows}
    return keys.pop() if len(keys) == 1 else None


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates from the best to the worst, or none if no measure can judge them."""
    key = common_measure(candidates)
    return [] if key is None else sorted(candidates, key=lambda candidate: -candidate.mean(key))


def recommend(candidates: Sequence[Candidate], untrained: Candidate) -> tuple[str | None, str]:
    """The winner's name if there is a clear one, and the reason."""
    winner, reason = _verdict(candidates, untrained)
    return winner, reason + doubt(str(common_measure(candidates)), untrained.name == START)


def _verdict(candidates: Sequence[Candidate], untrained: Candidate) -> tuple[str | None, str]:
    if len(candidates) < 2:
        return None, "There is no clear winner: fewer than two candidates finished."
    if (key := common_measure(candidates)) is None:
        return None, WITHOUT_A_MEASURE
    best, *others = ranked(candidates)
    leads, lead = f"There is no clear winner: {best.name} leads on {key}", best.mean(key) - others[0].mean(key)
    if min(len(candidate.rows) for candidate in candidates) < 2:
        return None, f"{leads} by {lead:.3f}, but it takes at least two seeds to tell that from noise."
    noise = math.sqrt(statistics.fmean(candidate.spread(key) ** 2 for candidate in candidates))
    sizes = f"Its lead is {lead:.3f}, and seeds differ by ± {noise:.3f}."
    sizes += _OF_AGREEMENT * (key == AGREEMENT)
    if rivals := [other.name for other in others if max(other.values(key)) >= min(best.values(key))]:
        return None, f"{leads}, but its seeds overlap with {', '.join(rivals)}. {sizes} Any of these will do."
    if min(best.values(key)) <= max(untrained.values(key), default=-1):
        rival = "weights that it began with" if untrained.name == START else "untrained network"
        return None, f"{leads}, but does not beat the {rival}."
    return best.name, f"Use {best.name}: each of its seeds has a better {key} than every seed of the others. {sizes}"
