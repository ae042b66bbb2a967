"""alpha, mu_{k+1} and the bound."""

import math
from typing import Any, NamedTuple

import torch
from lightning import LightningModule, Trainer

from dclfw.base import distributed
from dclfw.base.errors import check_range
from dclfw.callbacks.agreement import reference_for, role_of
from dclfw.callbacks.base import Diagnostic, dense_data_of, field
from dclfw.core.types import MAIN_TERM, Pairs
from dclfw.features.reference_clusters import CIRCULAR, ReferenceLabels
from dclfw.metrics import health
from dclfw.metrics.pair_measures import PairMeasures
from dclfw.modules.contract import HasFeatureMap

NO_LABELS = (
    "unavailable, because the monitor set has no masks (image labels would give a false 0). Put masks beside the "
    "images, or give a folder that has them as --data.monitor_root. --pairs.reference MODEL gives an estimate."
)


class _Seen(NamedTuple):
    """What a term's pairs looked like."""

    patches: int
    dim: int
    labelled: bool


class PairMonitor(Diagnostic):
    """Logs ``pairs/alpha``, ``mu_k1``, ``k``, ``bound``, ``per_patch`` and ``empty_share`` after each validation.

    ``validation_step`` must return a dict with "pairs" (``Pairs``, or a dict of them by term) and, for alpha,
    "labels" (N, H, W) over the whole source images.

    Args:
        k: The k of mu_{k+1}. By default the projections' dimension or, if that is not below the number of patches,
            an eighth of that number.
        reference: A frozen encoder: a timm name, a run or a weight file. Clusters of its patch features stand in for
            labels, to give ``pairs/alpha_estimate``, ``pairs/bound_estimate`` and, if the module has a method
            ``feature_map(images)``, ``features/agreement``.
        clusters: How many, for the two estimates.
    """

    def __init__(self, k: int | None = None, reference: str | None = None, clusters: int = 16) -> None:
        super().__init__()
        if k is not None:
            check_range("pairs.k", k, 1)
        check_range("pairs.clusters", clusters, 2)
        self.k, self.reference, self.clusters = k, reference, clusters
        self._reference_labels: ReferenceLabels | None = None
        self.role: str | None = None
        """What else the reference is in this run, such as its teacher. Agreement with it is then circular."""
        self.step: int | None = None
        """The training step at which agreement was last measured."""
        self.start_agreement = math.nan
        self._metrics: dict[str, PairMeasures] = {}
        self._seen: dict[str, _Seen] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"role": self.role} if self.role else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.role = state_dict["role"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.reference is not None and self._reference_labels is None:
            data = dense_data_of(trainer)
            self._reference_labels = reference_for(self.reference, self.clusters, data, module.device)
            self.role = self.role or role_of(self._reference_labels, module)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._metrics = {}
        self.on_train_start(trainer, module)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        terms, labels = field(outputs, "pairs") or {}, field(outputs, "labels")
        for name, pairs in ({MAIN_TERM: terms} if isinstance(terms, Pairs) else terms).items():
            reference = self._reference_labels if name == MAIN_TERM else None
            self._metrics_for(name, module).update(pairs, labels, reference(outputs["ids"]) if reference else None)
            self._seen[name] = _Seen(min(pairs.matrix.shape[-2:]), pairs.target.features.shape[-1], labels is not None)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        seen = dict(distributed.gather_lists(list(self._seen.items())))  # a rank may have had no batch
        if not seen:
            self.explain(trainer, "pairs/alpha", 'unavailable, because validation_step returned no "pairs".')
        for name, term in seen.items():
            values = self._metrics_for(name, module).values()
            prefix = "pairs/" if name == MAIN_TERM else f"pairs/{name}/"
            self._explain_values(trainer, prefix, values, term)
            self.publish(trainer, module, {prefix + key: value for key, value in values.items()})
        self.publish(trainer, module, _learned(module))
        if self._reference_labels is not None and isinstance(module, HasFeatureMap):
            with torch.random.fork_rng([]):
                value = self._reference_labels.agreement(lambda images: module.feature_map(images.type(module.dtype)))
            self.step = trainer.global_step
            if trainer.sanity_checking:
                self.start_agreement = value
            if self.role:
                self.explain(trainer, health.AGREEMENT, CIRCULAR.format(self.role))
            self.publish(trainer, module, {health.AGREEMENT: value, **({health.CIRCULAR: 1} if self.role else {})})

    def _metrics_for(self, name: str, module: LightningModule) -> PairMeasures:
        if name not in self._metrics:
            self._metrics[name] = PairMeasures(self.k, name == MAIN_TERM and self.reference is not None, module.device)
        return self._metrics[name]

    def _explain_values(self, trainer: Trainer, prefix: str, values: dict[str, float], term: _Seen) -> None:
        k, m = round(values["k"]), term.patches
        if m == 1:
            self.explain(trainer, prefix + "mu_k1", "undefined, as is the bound: this term has one vector per image.")
        elif k >= m:
            self.explain(trainer, prefix + "mu_k1", f"undefined for {m} patches and k = {k}. Set --pairs.k below {m}.")
        elif self.k is None and k != term.dim:
            reason = f"using k = {k}, as the projections' {term.dim} dimensions are not below the {m} patches."
            self.explain(trainer, prefix + "k", f"{reason} Set another with --pairs.k.")
        if values["empty_share"] == 1:
            self.explain(trainer, prefix + "mu_k1", "undefined, as are alpha and the bound: no image has a pair.")
        elif not term.labelled:
            self.explain(trainer, "pairs/alpha", f"{NO_LABELS} The bound needs alpha too.")
        elif math.isnan(values["alpha"]):
            self.explain(trainer, prefix + "alpha", "undefined, because every pair has an ignored patch.")
        elif math.isnan(values["bound"]) and not math.isnan(values["mu_k1"]):
            self.explain(trainer, prefix + "bound", "undefined, because alpha = 0 and mu_k1 = 1 make it 0 / 0.")


def _learned(module: LightningModule) -> dict[str, float]:
    """Return those parameters of the main strategy that are one number each, by their keys."""
    strategy = dict(module.named_modules()).get(f"terms.{MAIN_TERM}.strategy")
    parameters = () if strategy is None else strategy.named_parameters()
    return {f"strategy/{name}": x.item() for name, x in parameters if x.requires_grad and x.numel() == 1}
