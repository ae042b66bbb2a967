"""The monitor that judges whether a run is healthy."""

import math
from statistics import fmean
from typing import Any, NamedTuple

import torch.nn.functional as F
from lightning import LightningModule, Trainer

from dclfw.base import distributed
from dclfw.base.errors import log
from dclfw.callbacks.base import Diagnostic, callbacks_of, field, pairs_by_term
from dclfw.callbacks.speed import SpeedMonitor
from dclfw.callbacks.start import judge_of
from dclfw.core.types import Patches
from dclfw.metrics import health
from dclfw.metrics.variation import Variation
from dclfw.modules.contract import RunModule


class _BatchHealth(NamedTuple):
    """What is kept of one validation batch."""

    images: int
    collapsed_loss: float
    """The loss of constant features, or NaN if the module states none."""
    spreads: dict[str, float]
    """The variance of each term's unit projections."""


class HealthMonitor(Diagnostic):
    """Logs the ``health/`` keys, and after each epoch warns of a fault that has appeared, with its remedy.

    It reads the other monitors' values, in any order of callbacks. ``findings`` holds the latest epoch's faults.

    Args:
        max_patches: The most patches in the pool. Give it the value that the ``FeatureMonitor`` has.
    """

    def __init__(self, max_patches: int = 16384) -> None:
        super().__init__()
        self.findings: dict[str, str] | None = None
        self._best_miou = math.nan
        self._measure = health.MIOU  # the key by which the run is compared with its pretrained start
        self._start_score = math.nan
        self._latest_score = math.nan
        self._variation = Variation(max_patches)
        self._batches: list[_BatchHealth] = []

    def on_sanity_check_end(self, trainer: Trainer, module: LightningModule) -> None:
        judge = judge_of(trainer)
        self._measure = judge.key
        self._start_score = judge.start

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        features = field(outputs, "features")
        ids = field(outputs, "ids")
        if features is None or ids is None:
            return
        self._variation.update(features, ids)
        spreads = {}
        for name, pairs in pairs_by_term(outputs).items():
            images_with_patches = pairs.target.valid.any(dim=1).sum()
            if images_with_patches > 1:
                spreads[name] = _spread_of(pairs.target)
        collapsed_loss = float(outputs.get("collapsed_loss", math.nan))
        self._batches.append(_BatchHealth(len(ids), collapsed_loss, spreads))

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        batches = distributed.gather_lists(self._batches)
        self._batches = []
        if not batches:
            return
        values: dict[str, Any] = self._variation.compute()
        values["projection_spread"] = _lowest_spread(batches)
        total_loss = sum(batch.collapsed_loss * batch.images for batch in batches)
        values["collapsed_loss"] = total_loss / sum(batch.images for batch in batches)
        self.publish(trainer, module, {f"health/{key}": value for key, value in values.items()})
        self._variation.reset()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._judge(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        # The speed is published in this same hook, so its monitor may not have had its turn yet.
        for speed in callbacks_of(trainer, SpeedMonitor):
            speed.finish_epoch(trainer, module)
        self._judge(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {
            "best_probe": self._best_miou,
            "start_probe": self._start_score,
            "probe": self._latest_score,
            "measure": self._measure,
            "findings": self.findings,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = {**self.state_dict(), **state_dict}
        self._best_miou = state["best_probe"]
        self._start_score = state["start_probe"]
        self._latest_score = state["probe"]
        self._measure = state["measure"]
        self.findings = state["findings"]

    def _judge(self, trainer: Trainer) -> None:
        """Set ``findings`` from the latest metrics, and warn of each fault that is new."""
        latest = {key: float(value) for key, value in trainer.callback_metrics.items() if value.numel() == 1}
        if "health/spread" not in latest:  # no validation yet, and so no grounds for a verdict
            return
        findings = health.diagnose(latest, self._best_miou)
        self._latest_score = latest.get(self._measure, self._latest_score)
        module = trainer.lightning_module
        if isinstance(module, RunModule) and health.is_below_start(self._latest_score, self._start_score):
            cause = "the collapse" if "collapse" in findings else f"that {module.likely_harm()}"
            findings["worse than the start"] = self._describe_harm(cause)

        known = self.findings or {}
        for name, text in findings.items():
            if name not in known and trainer.is_global_zero:
                log.warning("Health, %s: %s", name, text)
        self.findings = findings

        miou = latest.get(health.MIOU, math.nan)
        if math.isnan(self._best_miou) or miou > self._best_miou:
            self._best_miou = miou

    def _describe_harm(self, cause: str) -> str:
        """Return the finding for a run that scores below its pretrained start."""
        measure = health.MEASURES[self._measure]
        return (
            f"{measure[0].upper()}{measure[1:]} is {self._latest_score:.3f}, and the weights that the run began with "
            f"have {self._start_score:.3f}. The likely cause is {cause}. Use checkpoints/best.ckpt, which is no worse."
            f"{health.agreement_caveat(self._measure)}"
        )


def _spread_of(patches: Patches) -> float:
    """Return the variance of the valid patches' features at unit length. It is 0 if they all point one way."""
    unit = F.normalize(patches.features[patches.valid].float(), dim=-1)
    return float(unit.var(dim=0, correction=0).sum())


def _lowest_spread(batches: list[_BatchHealth]) -> float:
    """Return the mean spread of the term that is nearest to collapse, or NaN if no term has one."""
    by_term: dict[str, list[float]] = {}
    for batch in batches:
        for name, spread in batch.spreads.items():
            by_term.setdefault(name, []).append(spread)
    return min(map(fmean, by_term.values()), default=math.nan)
