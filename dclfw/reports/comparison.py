"""What a set of runs says: means and spreads, their order, and which metrics follow the probe."""

import math
import statistics
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torchmetrics.functional import spearman_corrcoef

from dclfw.metrics.health import AGREEMENT, MIOU, can_judge, measure_of
from dclfw.reports.leads import ByImage, Scores

SURROGATES = (
    AGREEMENT,
    "graph/bound",
    "graph/bound_estimate",
    "pairs/bound",
    "pairs/bound_estimate",
    "features/pcr",
    "val/loss",
    "features/effective_rank",
)
"""The metrics that might stand in for the probe's mIoU."""
EVALUATED = "evaluate/"
"""How the key of a score begins that ``evaluate`` has added."""
UNTRAINED = "untrained"
START = "start"
"""The names of the row for the networks before training, from random and from trained weights."""
FEWEST_ROWS = 4
"""The fewest candidates that a rank correlation is computed from."""
_Z_95 = 1.96


class Outcome(NamedTuple):
    """What one run of a candidate gave."""

    name: str
    seed: int
    loss_scale: str
    """Equal for runs whose losses can be compared."""
    aligned: bool
    values: Mapping[str, float] = MappingProxyType({})
    """The metrics of the last epoch."""
    untrained: Mapping[str, float] = MappingProxyType({})
    """The metrics before training."""
    error: str | None = None
    pretrained: bool = False
    """Whether the run began with trained weights."""
    agreement_holds: bool = True
    """Whether all candidates are known to start from scratch, and have one reference."""
    by_image: Mapping[str, ByImage] = MappingProxyType({})
    """What each scored image gave, by the measure's key."""
    base: str = ""
    """The name without the swept values."""
    swept: Sequence[tuple[str, str]] = ()
    """Each swept key, with the text of its value."""
    folder: str = ""
    """The run's directory, within the comparison's."""
    start: str | None = None
    """The MODEL that the run began with, if it has a name."""
    trained: Mapping[str, Any] = MappingProxyType({})
    """What the run and its start were when the comparison ended, by which a later change is noticed."""


class Candidate(NamedTuple):
    """The finished runs of one strategy or method."""

    name: str
    loss_scale: str
    aligned: bool
    rows: Sequence[Mapping[str, float]]
    """The metrics of each seed."""
    by_image: Sequence[Mapping[str, ByImage]] = ()
    """What each scored image gave with each seed, by the measure's key."""
    agreement_holds: bool = True
    """Whether agreement is known to follow mIoU for such runs, which it does only from scratch."""
    base: str = ""
    """The name without the swept values."""
    swept: Mapping[str, str] = MappingProxyType({})
    """The text of each swept value, by its key."""

    def scores(self, key: str) -> Scores:
        """Return all that is known of one measure."""
        return Scores(self.values(key), [run.get(key) for run in self.by_image])

    def values(self, key: str) -> list[float]:
        """Return the seeds' values, or none unless every seed has one."""
        if not all(key in row for row in self.rows):
            return []
        return [row[key] for row in self.rows]

    def mean(self, key: str) -> float:
        """Return the mean over the seeds, or NaN."""
        values = self.values(key)
        return statistics.fmean(values) if values else math.nan

    def spread(self, key: str) -> float:
        """Return the standard deviation over the seeds, or NaN."""
        if len(self.rows) < 2 or not math.isfinite(self.mean(key)):
            return math.nan
        return statistics.stdev(self.values(key))


class Round(NamedTuple):
    """The candidates that were trained for this many steps."""

    steps: int
    candidates: Sequence[Candidate]

    def scores(self) -> dict[str, float]:
        """Return the candidates' mean scores by their names, from the best to the worst."""
        key = common_measure(self.candidates)
        if key is None:
            return {}
        return {candidate.name: candidate.mean(key) for candidate in ranked(self.candidates)}


class Correlation(NamedTuple):
    """Spearman's rho over candidates, with its 95% interval."""

    rows: int
    rho: float
    low: float
    high: float


def candidates_of(outcomes: Sequence[Outcome]) -> list[Candidate]:
    """Return the runs that did not fail, grouped by their names."""
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.error is None:
            groups.setdefault(outcome.name, []).append(outcome)
    candidates = []
    for name, runs in groups.items():
        rows = [run.values for run in runs]
        holds = all(run.agreement_holds and can_judge(AGREEMENT, run.pretrained) for run in runs)
        by_image = [run.by_image for run in runs]
        first = runs[0]
        swept = dict(first.swept)
        candidates.append(Candidate(name, first.loss_scale, first.aligned, rows, by_image, holds, first.base, swept))
    return candidates


def untrained_of(outcomes: Sequence[Outcome]) -> Candidate:
    """Return the networks before training, with the metrics that do not depend on the pairs or the loss.

    They are those of the candidate with the best pretrained start, or else of the first candidate.
    """
    measured = [run for run in outcomes if run.untrained]
    if not measured:
        return Candidate(UNTRAINED, "", True, [])
    pretrained = [run for run in measured if run.pretrained]
    chosen = max(pretrained, key=_score_of_start) if pretrained else measured[0]
    seeds = [run for run in measured if run.name == chosen.name]
    rows = [_of_features_alone(run.untrained) for run in seeds]
    by_image = [{key: own._replace(counts=own.start_counts) for key, own in run.by_image.items()} for run in seeds]
    return Candidate(START if chosen.pretrained else UNTRAINED, "", True, rows, by_image)


def _score_of_start(run: Outcome) -> tuple[float, ...]:
    """Return what starts are ranked by: the run's own measure, and only without that an evaluation's score."""
    key = measure_of(run.untrained)
    evaluated = [run.untrained[key] for key in sorted(run.untrained) if key.startswith(EVALUATED)]
    return (-1 if key is None else run.untrained[key], *evaluated)


def _of_features_alone(row: Mapping[str, float]) -> dict[str, float]:
    return {key: value for key, value in row.items() if key.startswith(("features/", "probe/", EVALUATED))}


def evaluated_keys(candidates: Sequence[Candidate]) -> list[str]:
    """Return the keys of the scores that ``evaluate`` has added."""
    keys = {key for candidate in candidates for row in candidate.rows for key in row}
    return sorted(key for key in keys if key.startswith(EVALUATED))


def by_loss_scale(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Return the candidates in groups whose losses can be compared."""
    groups: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(candidate.loss_scale, []).append(candidate)
    return list(groups.values())


def correlation(candidates: Sequence[Candidate], key: str) -> Correlation | None:
    """Return the rank correlation of ``key`` with mIoU, or None if too few candidates have both or one is constant.

    The interval is Fisher's, with the standard error of Bonett and Wright (2000).
    """
    points = [(candidate.mean(key), candidate.mean(MIOU)) for candidate in candidates]
    table = torch.tensor([point for point in points if not any(map(math.isnan, point))], dtype=torch.float64)
    rows = len(table)
    if rows < FEWEST_ROWS or any(len(column.unique()) < 2 for column in table.T):
        return None
    rho = float(spearman_corrcoef(*table.T))
    # At rho = 1 Fisher's interval would be a point, so it is taken from one swap of neighbors away.
    after_one_swap = 1 - 12 / (rows**3 - rows)
    center = math.copysign(min(abs(rho), after_one_swap), rho)
    margin = _Z_95 * math.sqrt((1 + center**2 / 2) / (rows - 3))
    low = math.tanh(math.atanh(center) - margin)
    high = math.tanh(math.atanh(center) + margin)
    return Correlation(rows, rho, min(low, rho), max(high, rho))


def correlations(candidates: Sequence[Candidate]) -> dict[str, Correlation]:
    """Return the correlation with mIoU of each surrogate that has one. The loss gets one for each of its scales."""
    by_key = {key: correlation(candidates, key) for key in SURROGATES if key != "val/loss"}
    groups = by_loss_scale(candidates)
    for number, group in enumerate(groups, start=1):
        name = "val/loss" if len(groups) == 1 else f"val/loss [{number}]"
        by_key[name] = correlation(group, "val/loss")
    return {key: value for key, value in by_key.items() if value is not None}


def common_measure(candidates: Sequence[Candidate]) -> str | None:
    """Return the key that can judge every run: the probe's, or else an agreement that holds and is not circular."""
    keys = {measure_of(row) for candidate in candidates for row in candidate.rows}
    if keys == {AGREEMENT} and not all(candidate.agreement_holds for candidate in candidates):
        return None
    return keys.pop() if len(keys) == 1 else None


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates from the best to the worst, or none if no measure can judge them."""
    key = common_measure(candidates)
    if key is None:
        return []
    return sorted(candidates, key=lambda candidate: -candidate.mean(key))


def leader_of(outcomes: Sequence[Outcome], rounds: Sequence[Round] = ()) -> str | None:
    """Return the candidate with the highest mean by a measure that holds. A halving that a failure ended has none."""
    if rounds and any(run.error for run in outcomes):
        return None
    ranking = ranked(rounds[-1].candidates if rounds else candidates_of(outcomes))
    return ranking[0].name if ranking else None
