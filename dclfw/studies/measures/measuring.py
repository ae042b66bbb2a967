"""Measuring many finished models on one set of images with masks."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.core.types import Batch
from dclfw.features.reference_clusters import ReferenceLabels
from dclfw.metrics.dse import dse
from dclfw.metrics.health import MIOU
from dclfw.metrics.pcr import confusion_beyond, harmless_share
from dclfw.metrics.probe import LinearProbe
from dclfw.reports.comparison import Outcome
from dclfw.reports.ranking import DSE, HARMLESS, PCR_APART, PCR_WHOLE
from dclfw.studies.candidates import plan, train
from dclfw.studies.jobs import Job, run_jobs
from dclfw.weights.load import load_encoder

_DSE_IMAGES, _PCR_IMAGES = 64, 32


class Measures:
    """Gives the probe's mIoU and agreement as a run does, and DSE and PCR, from one pass over whole images.

    The jobs of one process share the decoded images.

    Args:
        request: A recipe, whose data and ``pairs.clusters`` are used.
        references: For each key of the result, the MODEL to measure agreement with.
    """

    def __init__(self, request: Request, references: Mapping[str, str]) -> None:
        self._request, self._names = request, dict(references)
        experiment, data = self._data()
        if data.probe_batches() is None:
            raise UserError("This study needs masks for train and val. See what is found with `dclfw data DIR`.")
        self._clusters, self._settings = experiment.config["pairs.clusters"], experiment.resolved()["data"]

    def of_runs(self, candidates: Mapping[str, Request], directory: Path, seeds: int, workers: int) -> list[Outcome]:
        """Train the candidates, and return each run's own metrics with these measures. It resumes."""
        plans = plan(candidates, directory)
        outcomes = {(run.name, run.seed): run for run in train(plans, directory, seeds, workers, short=True)}
        jobs = {
            (run.name, run.seed): self.job(f"Measuring {run.name}, seed {run.seed},", str(own), own, each.identity)
            for each in plans
            for run, _, own in each.runs(directory, seeds)
            if not outcomes[run.name, run.seed].error
        }
        for key, (found, error) in zip(jobs, run_jobs(list(jobs.values()), workers, len(jobs)), strict=True):
            outcomes[key] = outcomes[key]._replace(values={**outcomes[key].values, **(found or {})}, error=error)
        return list(outcomes.values())

    def job(self, name: str, model: str, directory: Path, identity: Any = None) -> Job:
        """Return the job that measures a MODEL, and keeps its result in ``directory`` while ``identity`` holds."""
        settings = {"model": identity or model, "data": self._settings, "references": self._names}
        return Job(name, partial(self.of, model), settings, directory / "measures.json", directory / "measures.txt")

    @torch.no_grad()
    def of(self, model: str) -> dict[str, float]:
        """Measure a MODEL now."""
        encoder, probe = load_encoder(model).encoder.to(self._device), LinearProbe().to(self._device)
        held_out: dict[int, torch.Tensor] = {}
        masks = [mask for batch in self._batches[1] for mask in batch.labels]  # type: ignore[union-attr]
        for batches, fit in zip(self._batches, (True, False), strict=True):
            for batch in batches:
                maps = encoder.feature_map(batch.views[0].images.to(self._device))
                probe.update(maps, batch.labels, batch.ids, fit)  # type: ignore[arg-type]
                held_out |= {} if fit else dict(zip(batch.ids.tolist(), maps, strict=True))
        scored = list(held_out.values())
        few = [scored[place] for place in evenly_spaced(len(scored), _PCR_IMAGES)]
        their_masks = [masks[place] for place in evenly_spaced(len(scored), _PCR_IMAGES)]
        return {
            MIOU: float(probe.compute()["miou"]),
            DSE: dse([features.flatten(1).T for features in scored[:_DSE_IMAGES]]),
            PCR_WHOLE: confusion_beyond(few, 0),
            PCR_APART: confusion_beyond(few, 1),
            HARMLESS: harmless_share(few, their_masks),
            **{key: reference.agreement_of(held_out) for key, reference in self._references.items()},
        }

    def _data(self) -> tuple[Experiment, Any]:
        experiment = Experiment(self._request)
        return experiment, experiment.make(experiment.checked["data"], LightningDataModule)

    @property
    def _device(self) -> str:
        return "cuda" if torch.cuda.is_available() else "cpu"

    @cached_property
    def _batches(self) -> Sequence[list[Batch]]:
        return [list(split) for split in self._data()[1].probe_batches()]

    @cached_property
    def _references(self) -> dict[str, ReferenceLabels]:
        labels = partial(ReferenceLabels, clusters=self._clusters, images=lambda: self._batches[1], device=self._device)
        return {key: labels(model) for key, model in self._names.items()}
