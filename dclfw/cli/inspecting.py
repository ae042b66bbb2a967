"""Measuring strategies on the monitor set, without a trainer."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from dclfw import graph
from dclfw.callbacks.reference_labels import ReferenceLabels
from dclfw.checkpoint import read_checkpoint
from dclfw.cli.config import uses_cuda
from dclfw.cli.experiment import Experiment
from dclfw.cli.fitting import start_from
from dclfw.cli.validating import load_weights
from dclfw.datamodules.base import DenseDataModule
from dclfw.encoders.calibration import calibrated_batchnorm
from dclfw.errors import UserError
from dclfw.metrics.pair_measures import PairMeasures
from dclfw.metrics.spectrum import distinct_matrices, spectrum_of
from dclfw.strategies.base import PairStrategy
from dclfw.types import MAIN_TERM, Batch, Pairs


class Inspection:
    """All that is known of one strategy before training."""

    def __init__(self, k: int | None, estimated: bool, device: torch.device) -> None:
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
        """The mean spectrum of the images that have a pair."""
        return torch.stack(self._spectra).mean(dim=0) if self._spectra else None

    def values(self) -> dict[str, float]:
        values = self._measures.values()
        values["components"] = sum(self._components) / len(self._components) if self._components else math.nan
        first = ("per_patch", "empty_share", "components", "k")
        return {f"pairs/{key}": values[key] for key in (*first, *values)}


def inspect(experiment: Experiment, strategies: Sequence[PairStrategy] = ()) -> list[Inspection]:
    """Measure the experiment's strategy, or else each of ``strategies`` on the same encoded images."""
    experiment.build()
    model, data = experiment.model, experiment.datamodule
    if not isinstance(data, DenseDataModule):
        raise UserError(f"inspect needs a dclfw datamodule, and {type(data).__name__} is not a DenseDataModule.")
    model.progress = 1.0  # a strategy is judged as it is after its warm-up
    if experiment.config["ckpt_path"] is not None:
        path = Path(experiment.config["ckpt_path"]).expanduser()
        load_weights(model, read_checkpoint(path), path)
    elif experiment.config["init_from"] is not None:
        start_from(experiment.config["init_from"], model)
    model.to("cuda" if uses_cuda(vars(experiment.config["trainer"])) else "cpu").eval()
    term = model.terms[MAIN_TERM]
    strategies = [strategy.to(model.device) for strategy in strategies or [term.strategy]]
    options = experiment.config["pairs"]
    inspections = [Inspection(options.k, bool(options.reference), model.device) for _ in strategies]
    reference = options.reference and ReferenceLabels(options.reference, options.clusters, data, model.device)

    def ready(batch: Batch) -> Batch:
        return data.on_after_batch_transfer(data.transfer_batch_to_device(batch, model.device, 0), 0)

    def calibrate() -> None:
        for batch in data.calibration_batches():
            term.pairs(*model.encodings(ready(batch)), model.progress)

    with torch.no_grad(), calibrated_batchnorm(model, calibrate):
        for batch in map(ready, tqdm(data.val_dataloader(), "Inspecting", leave=False, disable=None)):
            encodings, clusters = model.encodings(batch), reference(batch.ids) if reference else None
            for strategy, inspection in zip(strategies, inspections, strict=True):
                term.strategy = strategy
                inspection.update(term.pairs(*encodings, model.progress)[0], batch.labels, clusters)
    return inspections
