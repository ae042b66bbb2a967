"""Which candidate of a comparison to use, if any is better by more than the seeds and the images can explain."""

import math
from collections.abc import Sequence

from dclfw.metrics.health import AGREEMENT, MEASURES
from dclfw.metrics.scores.intervals import FEWEST_UNITS
from dclfw.reports.comparison import START, Candidate, common_measure
from dclfw.reports.leads import lead_interval

_WITHOUT_A_MEASURE = (
    "There is no clear winner without labels or a reference, because the bound, PCR, the loss and the effective rank "
    "do not predict mIoU on real images. Give a folder with masks as --data.monitor_root or, for runs from scratch, a "
    "--pairs.reference, such as facebook/dinov2-small, that is not the teacher."
)
_WITHOUT_MASKS = (
    "There is no clear winner without labels. Agreement follows mIoU only in runs from scratch with one reference, so "
    "nothing is ranked. Give a folder with masks as --data.monitor_root. A dozen will do."
)
_OF_AGREEMENT = " Agreement cannot tell apart runs that are one point of mIoU apart."


def recommend(candidates: Sequence[Candidate], untrained: Candidate, key: str | None = None) -> tuple[str | None, str]:
    """Return the winner's name, or None if there is no clear winner, and the reason.

    The winner's paired lead over every other candidate, and over the start, has an interval above 0. The measure
    is that of ``key``, which all candidates have, or else the one that can judge them all.
    """
    if len(candidates) < 2:
        return None, "There is no clear winner: fewer than two candidates finished."
    key = key or common_measure(candidates)
    if key is None:
        holds = all(candidate.agreement_holds for candidate in candidates)
        return None, _WITHOUT_A_MEASURE if holds else _WITHOUT_MASKS
    best, *others = sorted(candidates, key=lambda candidate: -candidate.mean(key))
    scores = best.scores(key)
    lead = f"{best.name} leads on {key} by {best.mean(key) - others[0].mean(key):.3f}"
    no_winner = f"There is no clear winner: {lead}"
    origin = "weights that it began with" if untrained.name == START else "untrained network"
    if untrained.values(key) and untrained.mean(key) >= best.mean(key):
        scored = f"{best.mean(key):.3f} against {untrained.mean(key):.3f}"
        return None, f"{no_winner} among the candidates, but does not beat the {origin}: {scored}."
    if min(len(candidate.rows) for candidate in candidates) < 2:
        return None, f"{no_winner}, but it takes at least two seeds to tell that from noise."

    intervals = {other.name: lead_interval(scores, other.scores(key)) for other in others}
    if any(math.isnan(interval.low) for interval in intervals.values()):
        lack = "the runs have no scores of the same images to tell that from noise"
        remedy = " In a new --run_dir, all are scored alike if they have the same data." if key in MEASURES else ""
        return None, f"{no_winner}, but {lack}.{remedy}"
    low, high = intervals[others[0].name]
    interval = f"(95% interval over seeds and images: {low:+.3f} to {high:+.3f})"
    if rivals := [name for name, (low, _) in intervals.items() if low <= 0]:
        remedy = _remedy(scores.groups())
        return None, f"{no_winner} {interval}, and cannot be told from {', '.join(rivals)}. {remedy}"
    if untrained.values(key) and not lead_interval(scores, untrained.scores(key)).low > 0:
        return None, f"{no_winner} {interval}, but does not beat the {origin} by more than noise."
    return best.name, f"Use {best.name}: {lead} {interval}.{_OF_AGREEMENT if key == AGREEMENT else ''}"


def _remedy(groups: Sequence[int] | None) -> str:
    """Say what would narrow the interval, given which of the scored images are related."""
    if groups is not None and len(set(groups)) < FEWEST_UNITS:
        return f"It takes {FEWEST_UNITS} held-out images that are not related, and there are {len(set(groups))}."
    return "More seeds or more held-out images may tell them apart. A run scores at most --data.probe_images."
