"""Whether a run's last weights are better than where it started."""

import math
from typing import NamedTuple

from dclfw.callbacks.base import REFERENCE_EPOCH
from dclfw.metrics import health
from dclfw.metrics.scores.intervals import Interval
from dclfw.metrics.standing import Standing
from dclfw.storage.history import History


class Verdict(NamedTuple):
    """How a run did by the measure that judges it."""

    standing: Standing
    is_better: bool | None
    """None if the run's images cannot tell."""
    text: str


def name_of_origin(pretrained: bool) -> str:
    """Return the words for what a run is compared with."""
    return "the weights that it began with" if pretrained else "the untrained network"


def verdict_on(history: History, pretrained: bool) -> Verdict | None:
    """Judge a run, or return None unless a measure that holds for it was taken before training and after an epoch."""
    before = history.get(REFERENCE_EPOCH, {})
    key = health.measure_of(before)
    if key is None or not health.can_judge(key, pretrained):
        return None
    scores = {epoch: row[key] for epoch, row in history.items() if key in row and epoch != REFERENCE_EPOCH}
    if not scores:
        return None
    last = history[max(scores)]
    best_epoch = max(scores, key=lambda epoch: scores[epoch])
    gain = _interval(last, health.GAINS[key])
    standing = Standing(key, pretrained, before[key], last[key], scores[best_epoch], gain)

    is_better, comparison = _compare(standing)
    text = (
        f"This backbone is {comparison} {name_of_origin(pretrained)}: {health.MEASURES[key]} went from "
        f"{standing.start:.3f} to {standing.score:.3f}{_describe_change(standing, _interval(last, key))}"
    )
    if standing.is_clearly_below_best and standing.best > standing.start:
        text += f" Epoch {best_epoch} had {standing.best:.3f}, and the run stands for its best weights."
    return Verdict(standing, is_better, text)


def _interval(row: health.Row, name: str) -> Interval:
    return Interval(row.get(f"{name}_low", math.nan), row.get(f"{name}_high", math.nan))


def _compare(standing: Standing) -> tuple[bool | None, str]:
    """Return whether the last weights are better than the start, and the words for that."""
    if standing.is_better_than_start:
        return True, "better than"
    if standing.is_worse_than_start:
        return False, "worse than"
    return None, "not shown to differ from"


def _describe_change(standing: Standing, score: Interval) -> str:
    """Return the end of the verdict's sentence: the score's interval, the change, and the change's interval."""
    spread = "" if math.isnan(score.low) else f" (95% interval {score.low:.3f} to {score.high:.3f})"
    change = f"{standing.score - standing.start:+.3f}"
    gain = standing.gain
    if math.isnan(gain.low):
        return f"{spread}. The change of {change} has no interval, as the start was not measured image by image."
    return f"{spread}. On the same images, the change is {change} (95% interval {gain.low:+.3f} to {gain.high:+.3f})."
