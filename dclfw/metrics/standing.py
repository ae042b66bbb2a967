"""How a run's weights compare with its start and with its best, by the run's own measure."""

import math
from typing import NamedTuple

from dclfw.metrics import health
from dclfw.metrics.scores.intervals import Interval

UNKNOWN = Interval(math.nan, math.nan)
"""The interval of a difference that was not measured image by image."""

_RUINED_SHARE = 0.7  # of a random start's score. On one held-out image, noise alone took up to a fifth of it.


class Standing(NamedTuple):
    """The scores of a run up to some weights. NaN is a score that was not measured, and fails every comparison."""

    measure: str = health.MIOU
    pretrained: bool = False
    start: float = math.nan
    score: float = math.nan
    """The latest score. For weights that were not measured themselves, it is that of the last ones before them."""
    best: float = math.nan
    gain: Interval = UNKNOWN
    """The paired interval of the score minus the start's."""
    since_best: Interval = UNKNOWN
    """The paired interval of the score minus the best."""

    @property
    def is_better_than_start(self) -> bool:
        """Whether the gain is more than the choice of images could explain."""
        return self.gain.low > 0

    @property
    def is_below_start(self) -> bool:
        """Whether the score is below the start's, however slightly."""
        return health.is_below_start(self.score, self.start)

    @property
    def is_worse_than_start(self) -> bool:
        """Whether the start is to be preferred: trained weights after any loss, and random ones after a proven loss.

        A run that is worse than a random start is refused, which the noise of a few images must not bring about.
        """
        if self.pretrained:
            return self.is_below_start
        if math.isnan(self.gain.high):
            return self.start - self.score > health.CLEAR_FALL
        return self.gain.high < 0 or self.score < _RUINED_SHARE * self.start

    @property
    def is_clearly_below_best(self) -> bool:
        """Whether the paired interval shows a fall from the best, or it is too large to wait for more images."""
        return self.since_best.high < 0 or self.best - self.score > health.CLEAR_FALL

    def describe_loss(self) -> str:
        """Return the clause that sets the score against the start's, or against the best if it is not below that."""
        words = f"{health.MEASURES[self.measure]} is {self.score:.3f}"
        if self.is_below_start:
            return f"{words}, and was {self.start:.3f} at the start"
        return f"{words}, and was {self.best:.3f} at its best"
