"""What puts a pretrained start at risk."""

import math
from typing import Any, NamedTuple

from lightning import Callback, LightningModule, Trainer
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import log
from dclfw.callbacks.base import callbacks_of
from dclfw.callbacks.pairs import PairMonitor
from dclfw.callbacks.probe import ProbeMonitor
from dclfw.metrics import health


def starts_from_weights(module: Any) -> bool:
    """Tell whether this is a dclfw model whose encoder began with trained weights."""
    return hasattr(module, "encoder_rate") and bool(module.encoder.pretrained)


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


def rate_risk(module: Any) -> str | None:
    """Say what is wrong if the encoder trains at a rate that is meant for a random start."""
    rate, limit = module.encoder_rate()
    if rate < limit:
        return None
    return (
        f"the encoder's learning rate, {rate:.2g}, is one for training from scratch. For pretrained weights keep it "
        f"below {limit:g}, as with --model.fine_tuning.rate {min(0.1, limit / rate / 4):.1g}"
    )


def likely_cause(module: Any) -> str:
    """Say what most likely made a run end below its start."""
    if risk := rate_risk(module):
        return risk
    if any(isinstance(layer, _BatchNorm) for layer in module.encoder.modules()) and not module.holds_statistics():
        return "BatchNorm's statistics have followed the small crops. Keep them with --model.fine_tuning FineTuning"
    return (
        "these pairs and this loss teach less than the weights already knew. Try the recipes `adapt` and `distill`, "
        "or a lower learning rate"
    )


class StartWarning(Callback):
    """Warns before the first step if pretrained weights are about to be trained at a from-scratch rate."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        is_first_step = trainer.global_step == 0 and trainer.is_global_zero
        if is_first_step and starts_from_weights(module) and (risk := rate_risk(module)):
            log.warning("The pretrained weights may be lost: %s.", risk)
