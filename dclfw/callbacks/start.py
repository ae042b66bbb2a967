"""Guarding a pretrained start: the measure that a run is compared with it by, and the warning before training."""

import math
from typing import NamedTuple

from lightning import Callback, LightningModule, Trainer

from dclfw.base.errors import log
from dclfw.callbacks.base import callbacks_of
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.metrics import health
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
    """The measure's value for a pretrained start, if this process has measured one, and otherwise NaN."""


def judge_of(trainer: Trainer) -> Judge:
    """Return the probe if it has masks to run on, or else the agreement with a reference that is not circular."""
    probes = callbacks_of(trainer, ProbeMonitor)
    referees = [monitor for monitor in callbacks_of(trainer, PairMonitor) if monitor.reference and not monitor.role]
    if referees and not any(probe.can_run(trainer) for probe in probes):
        judge = Judge(health.AGREEMENT, referees[0].step, referees[0].start_agreement)
    elif probes:
        judge = Judge(health.MIOU, probes[0].step, probes[0].start_miou)
    else:
        judge = Judge(health.MIOU, None, math.nan)
    if not starts_from_weights(trainer.lightning_module):
        return judge._replace(start=math.nan)
    return judge


class StartWarning(Callback):
    """Warns before the first step if the module's settings are likely to harm its pretrained weights."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step > 0 or not trainer.is_global_zero:
            return
        if not (isinstance(module, RunModule) and module.encoder.pretrained):
            return
        if risk := module.risk_to_start():
            log.warning("The pretrained weights may be lost: %s.", risk)
