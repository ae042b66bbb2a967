"""What puts a pretrained start at risk."""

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
    """Tell whether this is a dclfw model whose encoder began with trained weights."""
    return isinstance(module, RunModule) and bool(module.encoder.pretrained)


class Judge(NamedTuple):
    """The measure that says which weights of a run are better."""

    key: str
    step: int | None
    """The training step at which it was last taken."""
    start: float
    """Its value for a pretrained start that this process has measured, and otherwise NaN."""


def judge_of(trainer: Trainer) -> Judge:
    """Return the probe if it has masks to run on, or else the agreement with a reference that is not circular."""
    probes = callbacks_of(trainer, ProbeMonitor)
    referees = [monitor for monitor in callbacks_of(trainer, PairMonitor) if monitor.reference and not monitor.role]
    if referees and not any(probe.can_run(trainer) for probe in probes):
        judge = Judge(health.AGREEMENT, referees[0].step, referees[0].start_agreement)
    else:
        judge = Judge(health.MIOU, *((probes[0].step, probes[0].start_miou) if probes else (None, math.nan)))
    return judge if starts_from_weights(trainer.lightning_module) else judge._replace(start=math.nan)


class StartWarning(Callback):
    """Warns before the first step if pretrained weights are about to be trained at a from-scratch rate."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        is_first_step = trainer.global_step == 0 and trainer.is_global_zero
        if not (is_first_step and isinstance(module, RunModule) and module.encoder.pretrained):
            return
        if risk := module.risk_to_start():
            log.warning("The pretrained weights may be lost: %s.", risk)
