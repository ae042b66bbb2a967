"""Whether a run is healthy, and what its loss and PCR would be if it were not."""

import math
from statistics import fmean
from typing import Any

import torch.nn.functional as F
from lightning import LightningModule, Trainer

from dclfw.base import distributed
from dclfw.base.errors import log
from dclfw.callbacks.base import Diagnostic, callbacks_of, field
from dclfw.callbacks.speed import SpeedMonitor
from dclfw.callbacks.start import judge_of
from dclfw.metrics import health
from dclfw.metrics.variation import Variation
from dclfw.modules.contract import RunModule


class HealthMonitor(Diagnostic):
    """Logs the ``health/`` keys, and after each epoch warns of a fault that has appeared, with its remedy.

    It reads the other monitors' values, in any order of callbacks. ``findings`` holds the latest epoch's faults.

    Args:
        max_patches: That of the ``FeatureMonitor``.
    """

    def __init__(self, max_patches: int = 16384) -> None:
        super().__init__()
        self.findings: dict[str, str] | None = None
        self._best_probe = self._start_probe = self._probe = math.nan
        self._measure = health.MIOU
        self._features = Variation(max_patches)
        self._spreads: list[tuple[str, float]] = []
        self._collapsed: list[tuple[float, int]] = []

    def on_sanity_check_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._measure, _, self._start_probe = judge_of(trainer)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        if field(outputs, "collapsed_loss") is None:
            return
        features, ids = outputs["features"], outputs["ids"]
        self._features.update(features, ids)
        for name, pairs in outputs["pairs"].items():
            if pairs.target.valid.any(dim=1).sum() > 1:
                unit = F.normalize(pairs.target.features[pairs.target.valid].float(), dim=-1)
                self._spreads.append((name, float(unit.var(dim=0, correction=0).sum())))
        self._collapsed.append((float(outputs["collapsed_loss"]) * len(ids), len(ids)))

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        batches, self._collapsed = distributed.gather_lists(self._collapsed), []
        spreads, self._spreads = distributed.gather_lists(self._spreads), []
        if not batches:
            return
        values: dict[str, Any] = self._features.compute()
        means = [fmean(spread for own, spread in spreads if own == name) for name in dict(spreads)]
        values["projection_spread"] = min(means, default=math.nan)
        losses, images = zip(*batches, strict=True)
        values["collapsed_loss"] = sum(losses) / sum(images)
        self.publish(trainer, module, {f"health/{key}": value for key, value in values.items()})
        self._features.reset()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._judge(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        # The other values come from validation, which is over. These are published in this very hook.
        for speed in callbacks_of(trainer, SpeedMonitor):
            speed.finish_epoch(trainer, module)
        self._judge(trainer)

    def state_dict(self) -> dict[str, Any]:
        probes = {"best_probe": self._best_probe, "start_probe": self._start_probe, "probe": self._probe}
        return {**probes, "measure": self._measure, "findings": self.findings}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = {**self.state_dict(), **state_dict}
        self._best_probe = state["best_probe"]
        self._start_probe = state["start_probe"]
        self._probe = state["probe"]
        self._measure = state["measure"]
        self.findings = state["findings"]

    def _judge(self, trainer: Trainer) -> None:
        latest = {key: float(value) for key, value in trainer.callback_metrics.items() if value.numel() == 1}
        if "health/spread" not in latest:  # no validation yet, and so no grounds for a verdict
            return
        findings = health.diagnose(latest, self._best_probe)
        self._probe = latest.get(self._measure, self._probe)
        module = trainer.lightning_module
        if isinstance(module, RunModule) and health.is_below_start(self._probe, self._start_probe):
            cause = "the collapse" if "collapse" in findings else f"that {module.likely_harm()}"
            name = health.MEASURES[self._measure]
            findings["worse than the start"] = (
                f"{name[0].upper()}{name[1:]} is {self._probe:.3f}, and the weights that the run began with have "
                f"{self._start_probe:.3f}. The likely cause is {cause}. Use checkpoints/best.ckpt, which is no worse."
            ) + health.doubt(self._measure)
        for name in findings.keys() - (self.findings or {}).keys() if trainer.is_global_zero else ():
            log.warning("Health, %s: %s", name, findings[name])
        self.findings = findings
        if not (miou := latest.get("probe/miou", self._best_probe)) < self._best_probe:
            self._best_probe = miou
