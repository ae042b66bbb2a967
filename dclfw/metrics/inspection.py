"""All that can be measured of a strategy before training."""

import math

import torch
from torch import Tensor, nn

from dclfw import graph
from dclfw.core.types import Pairs
from dclfw.metrics.pair_measures import PairMeasures
from dclfw.metrics.spectrum import distinct_matrices, spectrum_of


class Inspection:
    """The ``PairMeasures`` of one strategy, with its mean spectrum, its components and an example to draw."""

    def __init__(self, k: int | None, estimated: bool, device: torch.device, strategy: nn.Module) -> None:
        self.parameters = {name: x.detach().flatten() for name, x in strategy.named_parameters() if x.requires_grad}
        self._measures = PairMeasures(k, estimated, device)
        self._spectra: list[Tensor] = []
        self._components: list[int] = []
        self.examples: list[tuple[Pairs, Tensor | None]] = []

    def update(self, pairs: Pairs, labels: Tensor | None, clusters: Tensor | None) -> None:
        pairs = pairs.unmixed()
        self._measures.update(pairs, labels, clusters)
        for matrix, count in distinct_matrices(pairs):
            self._spectra += [spectrum_of(matrix, pairs, self._measures.mu.k_for(pairs))] * count
            self._components += [graph.components(matrix, pairs.aligned)] * count
        self.examples = self.examples or [(pairs, labels)]

    def spectrum(self) -> Tensor | None:
        """Return the mean spectrum of the images that have a pair."""
        return torch.stack(self._spectra).mean(dim=0) if self._spectra else None

    def values(self) -> dict[str, float]:
        values = self._measures.values()
        values["components"] = sum(self._components) / len(self._components) if self._components else math.nan
        first = ("per_patch", "empty_share", "components", "k")
        return {f"pairs/{key}": values[key] for key in (*first, *values)}
