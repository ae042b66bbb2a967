"""The monitor of the positive pairs: alpha, mu_{k+1} and the bound, and the agreement with a reference."""

import math
from typing import Any, NamedTuple

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from dclfw.base import distributed
from dclfw.base.errors import check_range
from dclfw.callbacks.agreement import reference_for, role_of
from dclfw.callbacks.base import Diagnostic, dense_data_of, field, pairs_by_term
from dclfw.callbacks.masks import PredictsMasks
from dclfw.core.types import MAIN_TERM
from dclfw.features.reference_clusters import CIRCULAR, ReferenceLabels
from dclfw.metrics import health
from dclfw.metrics.pair_measures import Evidence, PairMeasures
from dclfw.metrics.scores.units import units_of
from dclfw.modules.contract import HasFeatureMap
from dclfw.strategies.base import PairStrategy

NO_LABELS = (
    "unavailable, because the monitor set has no masks (image labels would give a false 0). Put masks beside the "
    "images, or give a folder that has them as --data.monitor_root. --pairs.reference MODEL gives an estimate."
)


class _TermShape(NamedTuple):
    """What a term's pairs looked like, which tells why one of its measures is undefined."""

    patches: int
    dim: int
    labelled: bool
    spans_images: bool


class PairMonitor(Diagnostic):
    """Logs ``pairs/alpha``, ``mu_k1``, ``k``, ``bound``, ``per_patch`` and ``empty_share`` after each validation.

    With a frozen teacher or a reference, it also logs ``graph/gamma_k1``, ``graph/k`` and ``graph/bound``.

    ``validation_step`` must return a dict with "pairs" (``Pairs``, or a dict of them by term) and, for alpha,
    "labels" (N, H, W) over the whole source images.

    Args:
        k: The k of mu_{k+1}. By default the projections' dimension or, if that is not below the number of patches,
            an eighth of that number.
        reference: A frozen encoder: a timm name, a run or a weight file. Clusters of its patch features stand in for
            labels, to give ``pairs/alpha_estimate``, ``pairs/bound_estimate`` and, if the module has a method
            ``feature_map(images)``, ``features/agreement``.
        clusters: The number of clusters for the estimates.
        graph_k: The k of gamma_{k+1}. By default the projections' width, up to 16 and a quarter of the frozen width.
    """

    def __init__(
        self, k: int | None = None, reference: str | None = None, clusters: int = 16, graph_k: int | None = None
    ) -> None:
        super().__init__()
        if k is not None:
            check_range("pairs.k", k, 1)
        if graph_k is not None:
            check_range("pairs.graph_k", graph_k, 1)
        check_range("pairs.clusters", clusters, 2)
        self.k = k
        self.reference = reference
        self.clusters = clusters
        self.graph_k = graph_k
        self._reference_labels: ReferenceLabels | None = None
        self.role: str | None = None
        """What else the reference is in this run, such as its teacher. Agreement with it is then circular."""
        self.step: int | None = None
        """The training step at which agreement was last measured."""
        self.start_agreement = math.nan
        """The agreement before training, once this process has measured it."""
        self.counts: Tensor | None = None
        """Each image's ``agreement_counts``, when agreement was last measured."""
        self.start_counts: Tensor | None = None
        """The same before training."""
        self.groups: list[int] | None = None
        """A number for each of those images, which related images share."""
        self._grouped_ids: list[int] = []
        self._measures: dict[str, PairMeasures] = {}
        self._shapes: dict[str, _TermShape] = {}

    def state_dict(self) -> dict[str, Any]:
        state = {"role": self.role, "counts": self.counts, "start_counts": self.start_counts, "groups": self.groups}
        return {key: value for key, value in state.items() if value is not None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.role = state_dict.get("role")
        self.counts = state_dict.get("counts")
        self.start_counts = state_dict.get("start_counts")
        self.groups = state_dict.get("groups")

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._load_reference(trainer, module)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._measures = {}
        self._load_reference(trainer, module)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        labels = field(outputs, "labels")
        for name, pairs in pairs_by_term(outputs).items():
            evidence = Evidence(labels)
            if name == MAIN_TERM:
                evidence = Evidence(labels, frozen=field(outputs, "frozen"))
                if self._reference_labels is not None:
                    evidence = self._reference_labels.added_to(evidence, pairs, outputs["ids"])
            self._measures_of(name, module).update(pairs, evidence)
            self._shapes[name] = _TermShape(
                patches=min(pairs.matrix.shape[-2:]),
                dim=pairs.target.features.shape[-1],
                labelled=labels is not None,
                spans_images=pairs.spans_images,
            )

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        shapes = dict(distributed.gather_lists(list(self._shapes.items())))  # a rank may have had no batch
        if not shapes and not isinstance(module, PredictsMasks):
            self.explain(trainer, "pairs/alpha", 'unavailable, because validation_step returned no "pairs".')
        for name, shape in shapes.items():
            values = self._measures_of(name, module).values()
            prefix = "pairs/" if name == MAIN_TERM else f"pairs/{name}/"
            self._explain_k(trainer, prefix, round(values["k"]), shape)
            self._explain_undefined(trainer, prefix, values, shape)
            self.publish(trainer, module, {prefix + key: value for key, value in values.items()})
            of_graph = self._measures_of(name, module).graph_values(values)
            self._explain_gamma(trainer, of_graph, has_pairs=values["empty_share"] < 1)
            self.publish(trainer, module, of_graph)
        self.publish(trainer, module, _learned_numbers(module))
        self._publish_agreement(trainer, module)

    def _load_reference(self, trainer: Trainer, module: LightningModule) -> None:
        """Cluster the reference's features, once, and before training has changed the module's weights."""
        if self.reference is None or self._reference_labels is not None:
            return
        self._reference_labels = reference_for(self.reference, self.clusters, dense_data_of(trainer), module.device)
        if self.role is None:  # a resumed run has its role from the checkpoint
            self.role = role_of(self._reference_labels, module)

    def _explain_gamma(self, trainer: Trainer, values: dict[str, float], has_pairs: bool) -> None:
        if has_pairs and math.isnan(values.get("graph/gamma_k1", 0)):
            reason = f"undefined: the paired patches' features vary in fewer than k = {values['graph/k']} directions."
            self.explain(trainer, "graph/gamma_k1", f"{reason} Set a smaller --pairs.graph_k.")

    def _publish_agreement(self, trainer: Trainer, module: LightningModule) -> None:
        if self._reference_labels is None or not isinstance(module, HasFeatureMap):
            return
        with torch.random.fork_rng([]):
            agreement = self._reference_labels.agreement(lambda images: module.feature_map(images.type(module.dtype)))
        self.counts = self._reference_labels.counts
        ids = self._reference_labels.measured
        data = dense_data_of(trainer)
        if data is not None and ids != self._grouped_ids:
            self._grouped_ids = ids
            self.groups = units_of(data.source_of("val"), ids).numbers.tolist()
        self.step = trainer.global_step
        if trainer.sanity_checking:
            self.start_agreement = agreement
            self.start_counts = self.counts
        values = {health.AGREEMENT: agreement}
        if self.role:
            self.explain(trainer, health.AGREEMENT, CIRCULAR.format(self.role))
            values[health.CIRCULAR] = 1
        self.publish(trainer, module, values)

    def _measures_of(self, term: str, module: LightningModule) -> PairMeasures:
        """Return a term's measures in this validation. They are created when they are first needed."""
        if term not in self._measures:
            is_estimated = term == MAIN_TERM and self.reference is not None
            self._measures[term] = PairMeasures(self.k, is_estimated, module.device, self.graph_k)
        return self._measures[term]

    def _explain_k(self, trainer: Trainer, prefix: str, k: int, shape: _TermShape) -> None:
        """Tell the user if there is no mu_{k+1} for this k, or if k is not the projections' dimension."""
        patches = shape.patches
        if patches == 1:
            self.explain(trainer, prefix + "mu_k1", "undefined, as is the bound: this term has one vector per image.")
        elif k >= patches:
            reason = f"undefined for {patches} patches and k = {k}. Set --pairs.k below {patches}."
            self.explain(trainer, prefix + "mu_k1", reason)
        elif self.k is None and k != shape.dim:
            reason = f"using k = {k}, as the projections' {shape.dim} dimensions are not below the {patches} patches."
            self.explain(trainer, prefix + "k", f"{reason} Set another with --pairs.k.")

    def _explain_undefined(self, trainer: Trainer, prefix: str, values: dict[str, float], shape: _TermShape) -> None:
        """Tell the user why alpha or the bound has no value."""
        if values["empty_share"] == 1:
            reason = "undefined, as are alpha and the bound: no image has a pair."
            if shape.spans_images:
                reason += " It takes two held-out images or more, and such a --data.monitor_batch_size."
            self.explain(trainer, prefix + "mu_k1", reason)
        elif not shape.labelled:
            self.explain(trainer, "pairs/alpha", f"{NO_LABELS} The bound needs alpha too.")
        elif math.isnan(values["alpha"]):
            self.explain(trainer, prefix + "alpha", "undefined, because every pair has an ignored patch.")
        elif math.isnan(values["bound"]) and not math.isnan(values["mu_k1"]):
            self.explain(trainer, prefix + "bound", "undefined, because alpha = 0 and mu_k1 = 1 make it 0 / 0.")


def _learned_numbers(module: LightningModule) -> dict[str, float]:
    """Return, by their keys, the trained parameters of the module's main strategy that are one number each.

    The main strategy is the first one that the module holds.
    """
    strategy = next((part for part in module.modules() if isinstance(part, PairStrategy)), None)
    if strategy is None:
        return {}
    return {
        f"strategy/{name}": parameter.item()
        for name, parameter in strategy.named_parameters()
        if parameter.requires_grad and parameter.numel() == 1
    }
