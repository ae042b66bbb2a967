"""All that can be measured of a strategy before training."""

import math

from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dclfw import graph
from dclfw.core.types import Pairs
from dclfw.metrics.pair_measures import Evidence, PairMeasures
from dclfw.metrics.spectrum import distinct_matrices, spectrum_of


class Inspection:
    """The ``PairMeasures`` of one strategy, with its mean spectrum, its components and an example to draw."""

    def __init__(self, measures: PairMeasures, strategy: nn.Module) -> None:
        self.parameters = {
            name: value.detach().flatten() for name, value in strategy.named_parameters() if value.requires_grad
        }
        """The values of the strategy's learned parameters, by name."""
        self._measures = measures
        self._spectra: list[Tensor] = []
        self._components: list[int] = []
        self.examples: list[tuple[Pairs, Tensor | None]] = []
        """The pairs and labels of the first batch, once there has been one."""

    def update(self, pairs: Pairs, evidence: Evidence) -> None:
        """Add one batch's pairs."""
        pairs = pairs.unmixed()
        self._measures.update(pairs, evidence)
        for matrix, count in distinct_matrices(pairs):
            self._spectra += [spectrum_of(matrix, pairs, self._measures.mu.k_for(pairs))] * count
            self._components += [graph.components(matrix, pairs.aligned)] * count
        if not self.examples:
            self.examples.append((pairs, evidence.labels))

    def spectrum(self) -> Tensor | None:
        """Return the mean spectrum of the images that have a pair."""
        return pad_sequence(self._spectra, batch_first=True).mean(dim=0) if self._spectra else None

    def values(self) -> dict[str, float]:
        """Return all measures by their keys, in the order in which they are shown."""
        values = self._measures.values()
        values["components"] = sum(self._components) / len(self._components) if self._components else math.nan
        shown_first = ("per_patch", "empty_share", "components", "k")
        return {f"pairs/{key}": values[key] for key in (*shown_first, *values)} | self._measures.graph_values(values)
