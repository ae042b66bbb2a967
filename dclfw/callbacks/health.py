"""The monitor that judges whether a run is healthy."""

import math
from statistics import fmean
from typing import Any, NamedTuple

import torch.nn.functional as F
from lightning import LightningModule, Trainer
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import log
from dclfw.callbacks.base import Diagnostic, callbacks_of, field, log_directly, pairs_by_term
from dclfw.callbacks.speed import SpeedMonitor
from dclfw.callbacks.start import Judge, judge_of, starts_from_weights
from dclfw.core.types import Patches
from dclfw.metrics import health
from dclfw.metrics.scores.intervals import Interval
from dclfw.metrics.standing import Standing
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
    In a checkpoint, its state tells how those weights compare with the run's start and its best.

    Args:
        max_patches: The most patches in the pool. Give it the value that the ``FeatureMonitor`` has.
    """

    def __init__(self, max_patches: int = 16384) -> None:
        super().__init__()
        self.findings: dict[str, str] | None = None
        self._standing = Standing()
        self._scored_step: int | None = None
        self._best_counts: Tensor | None = None
        self._variation = Variation(max_patches)
        self._batches: list[_BatchHealth] = []

    def on_sanity_check_end(self, trainer: Trainer, module: LightningModule) -> None:
        judge = judge_of(trainer)
        self._standing = Standing(judge.key, starts_from_weights(module), judge.start)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        features = field(outputs, "features")
        ids = field(outputs, "ids")
        if features is None or ids is None:
            return
        self._variation.update(features, ids)
        spreads = {}
        for name, pairs in pairs_by_term(outputs).items():
            images_with_patches = pairs.target.by_image.valid.any(dim=1).sum()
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
        elif not trainer.sanity_checking:
            self._take_score(trainer, judge_of(trainer))

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        # The speed is published in this same hook, so its monitor may not have had its turn yet.
        for speed in callbacks_of(trainer, SpeedMonitor):
            speed.finish_epoch(trainer, module)
        self._judge(trainer)

    def state_dict(self) -> dict[str, Any]:
        standing = self._standing
        return {
            "measure": standing.measure,
            "start_probe": standing.start,
            "probe": standing.score,
            "best_probe": standing.best,
            "gain": list(standing.gain),
            "since_best": list(standing.since_best),
            "step": self._scored_step,
            "best_counts": self._best_counts,
            "findings": self.findings,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = {**self.state_dict(), **state_dict}
        self._standing = Standing(
            state["measure"],
            start=state["start_probe"],
            score=state["probe"],
            best=state["best_probe"],
            gain=Interval(*state["gain"]),
            since_best=Interval(*state["since_best"]),
        )
        self._scored_step = state["step"]
        self._best_counts = state["best_counts"]
        self.findings = state["findings"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        standing = self._standing._replace(pretrained=starts_from_weights(module))
        holds = health.can_judge(standing.measure, standing.pretrained)
        self._standing = standing if holds else Standing(pretrained=standing.pretrained)

    def _take_score(self, trainer: Trainer, judge: Judge) -> None:
        """Bring the standing up to date, if this validation has measured the weights."""
        if judge.step != trainer.global_step:
            return
        latest = _latest_of(trainer)
        standing = self._standing
        if judge.key not in latest and math.isnan(standing.start) and math.isnan(standing.best):
            return
        if judge.key != standing.measure:
            standing = Standing(judge.key, standing.pretrained)
            self._best_counts = None
        score = latest.get(judge.key, 0.0)  # a measure that is no longer defined has met features that are not finite
        if math.isnan(standing.best) or score > standing.best:
            standing = standing._replace(best=score)
            self._best_counts = judge.counts
        gain = judge.change_since(judge.start_counts)
        self._standing = standing._replace(score=score, gain=gain, since_best=judge.change_since(self._best_counts))
        self._scored_step = trainer.global_step
        if judge.key == health.AGREEMENT and not math.isnan(gain.low):  # the probe logs its own
            name = health.GAINS[judge.key]
            log_directly(trainer, {f"{name}_low": gain.low, f"{name}_high": gain.high})

    def _judge(self, trainer: Trainer) -> None:
        """Set ``findings`` from the latest metrics, and warn of each fault that is new."""
        latest = _latest_of(trainer)
        if "health/spread" not in latest:  # no validation yet, and so no grounds for a verdict
            return
        standing = self._standing
        findings = health.diagnose(latest, standing.best if standing.measure == health.MIOU else math.nan)
        if standing.is_worse_than_start:
            findings["worse than the start"] = self._describe_harm(trainer.lightning_module, "collapse" in findings)

        known = self.findings or {}
        for name, text in findings.items():
            if name not in known and trainer.is_global_zero:
                log.warning("Health, %s: %s", name, text)
        self.findings = findings

    def _describe_harm(self, module: LightningModule, has_collapsed: bool) -> str:
        """Return the finding for a run that scores below its start."""
        loss = self._standing.describe_loss()
        if has_collapsed:
            cause = "the collapse"
        elif self._standing.pretrained and isinstance(module, RunModule):
            cause = f"that {module.likely_harm()}"
        else:
            cause = "too high a learning rate, or too few steps"
        return f"{loss[0].upper()}{loss[1:]}. The likely cause is {cause}. The run does not stand for these weights."


def _latest_of(trainer: Trainer) -> dict[str, float]:
    return {key: float(value) for key, value in trainer.callback_metrics.items() if value.numel() == 1}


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
