"""Guarding a pretrained start: the measure that a run is compared with it by, and the warning before training."""

import math
from typing import NamedTuple

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from dclfw.base.errors import log
from dclfw.callbacks.base import callbacks_of
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.metrics import health
from dclfw.metrics.scores.intervals import Groups, Interval, difference_interval
from dclfw.metrics.standing import UNKNOWN
from dclfw.modules.contract import RunModule


def starts_from_weights(module: object) -> bool:
    """Tell whether a module is a ``RunModule`` whose encoder began with trained weights."""
    return isinstance(module, RunModule) and bool(module.encoder.pretrained)


class Judge(NamedTuple):
    """The measure that says which weights of a run are better."""

    key: str
    step: int | None
    """The training step at which the measure was last taken."""
    start: float
    """The measure's value before training, if this process has measured it, and otherwise NaN."""
    counts: Tensor | None = None
    """The measure's latest counts for each image."""
    start_counts: Tensor | None = None
    groups: Groups | None = None

    def change_since(self, earlier: Tensor | None) -> Interval:
        """Return the paired interval of the latest score minus that of ``earlier`` counts of the same images."""
        if self.counts is None or earlier is None or len(self.counts) != len(earlier):
            return UNKNOWN
        return difference_interval(self.counts, earlier, self.groups)


def judge_of(trainer: Trainer) -> Judge:
    """Return the probe if it has masks to run on, or else the agreement with a reference, if that holds for the run."""
    probes = callbacks_of(trainer, ProbeMonitor)
    referees = [monitor for monitor in callbacks_of(trainer, PairMonitor) if monitor.reference and not monitor.role]
    agreement_holds = health.can_judge(health.AGREEMENT, starts_from_weights(trainer.lightning_module))
    if referees and agreement_holds and not any(probe.can_run(trainer) for probe in probes):
        pairs = referees[0]
        return Judge(
            health.AGREEMENT, pairs.step, pairs.start_agreement, pairs.counts, pairs.start_counts, pairs.groups
        )
    if probes:
        probe = probes[0]
        return Judge(health.MIOU, probe.step, probe.start_miou, probe.counts, probe.start_counts, probe.groups)
    return Judge(health.MIOU, None, math.nan)


class StartWarning(Callback):
    """Warns before the first step if the module's settings are likely to harm its pretrained weights."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step > 0 or not trainer.is_global_zero:
            return
        if not (isinstance(module, RunModule) and module.encoder.pretrained):
            return
        if risk := module.risk_to_start():
            log.warning("The pretrained weights may be lost: %s.", risk)
