"""What a set of runs says: means and spreads, a recommendation, and which metrics follow the probe."""

import math
import statistics
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import torch
from torchmetrics.functional import spearman_corrcoef

MIOU = "probe/miou"
SURROGATES = ("pairs/bound", "pairs/bound_estimate", "features/pcr", "val/loss", "features/effective_rank")
UNTRAINED, START = "untrained", "start"

_WITHOUT_LABELS = (
    "There is no clear winner without labels: in dclfw's own study (`dclfw reproduce table3`), none of the bound's "
    "estimate, PCR, the loss and the effective rank predicted mIoU. Give a folder with masks as --data.monitor_root."
)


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
        (run for run in outcomes if run.untrained), key=lambda run: -run.pretrained * (1 + run.untrained.get(MIOU, 0))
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


def recommend(candidates: Sequence[Candidate], untrained: Candidate) -> tuple[str | None, str]:
    """The winner's name if there is a clear one, and the reason."""
    if len(candidates) < 2:
        return None, "There is no clear winner: fewer than two candidates finished."
    if not all(candidate.values(MIOU) for candidate in candidates):
        return None, _WITHOUT_LABELS
    winner, reason = _leader(candidates)
    if winner is not None and min(winner.values(MIOU)) <= max(untrained.values(MIOU), default=-1):
        rival = "weights that it began with" if untrained.name == START else "untrained network"
        return None, f"There is no clear winner: {winner.name} leads on {MIOU}, but does not beat the {rival}."
    return winner and winner.name, reason


def _leader(candidates: Sequence[Candidate]) -> tuple[Candidate | None, str]:
    best, *others = sorted(candidates, key=lambda candidate: -candidate.mean(MIOU))
    leads = f"There is no clear winner: {best.name} leads on {MIOU}"
    if min(len(candidate.rows) for candidate in candidates) < 2:
        return None, f"{leads}, but it takes at least two seeds to tell."
    if rivals := [other.name for other in others if max(other.values(MIOU)) >= min(best.values(MIOU))]:
        return None, f"{leads}, but its seeds overlap with {', '.join(rivals)}."
    return best, f"Use {best.name}: each of its seeds has a better {MIOU} than every seed of the others."
