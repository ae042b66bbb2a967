"""Measuring many finished models on one set of images with masks."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lightning import LightningDataModule
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.core.types import Batch
from dclfw.data.contract import DenseData
from dclfw.features.extraction import FeatureExtractor
from dclfw.features.probing import run_probe
from dclfw.features.reference_clusters import ReferenceLabels
from dclfw.metrics.health import MIOU
from dclfw.reports.comparison import Outcome
from dclfw.reports.ranking import DSE, HARMLESS, PCR_APART, PCR_WHOLE
from dclfw.studies.candidates import Plan, train
from dclfw.studies.jobs import Job, run_jobs
from dclfw.studies.measures.confusion import confusion_beyond, harmless_share
from dclfw.studies.measures.dse import dse
from dclfw.weights.load import load_encoder

_DSE_IMAGES = 64
_PCR_IMAGES = 32


class Measures:
    """Gives the probe's mIoU and agreement as a run does, and DSE and PCR, from one pass over whole images.

    The jobs of one process share the decoded images.

    Args:
        request: A recipe, whose data and ``pairs.clusters`` are used.
        references: For each key of the result, the MODEL to measure agreement with.
    """

    def __init__(self, request: Request, references: Mapping[str, str]) -> None:
        self._request = request
        self._reference_models = dict(references)
        experiment = Experiment(request)
        _probe_batches(experiment)  # so that images without masks are refused before any run
        self._clusters = experiment.config["pairs.clusters"]
        self._data_settings = experiment.resolved()["data"]
        self._device = experiment.device()

    def of_runs(self, plans: Sequence[Plan], directory: Path, seeds: int, workers: int) -> list[Outcome]:
        """Train the candidates, and return each run's own metrics with these measures. Finished work is kept."""
        outcomes = {(run.name, run.seed): run for run in train(plans, directory, seeds, workers, short=True)}
        jobs = {}
        for candidate in plans:
            for run, _, run_dir in candidate.runs(directory, seeds):
                if not outcomes[run.name, run.seed].error:
                    title = f"Measuring {run.name}, seed {run.seed},"
                    jobs[run.name, run.seed] = self.job(title, str(run_dir), run_dir, candidate.identity)
        results = run_jobs(list(jobs.values()), workers, len(jobs))
        for key, (measured, error) in zip(jobs, results, strict=True):
            values = {**outcomes[key].values, **(measured or {})}
            outcomes[key] = outcomes[key]._replace(values=values, error=error)
        return list(outcomes.values())

    def job(self, name: str, model: str, directory: Path, identity: Any = None) -> Job:
        """Return the job that measures a MODEL, and keeps its result in ``directory`` while ``identity`` holds."""
        settings = {"model": identity or model, "data": self._data_settings, "references": self._reference_models}
        return Job(name, partial(self.of, model), settings, directory / "measures.json", directory / "measures.txt")

    def of(self, model: str) -> dict[str, float]:
        """Measure a MODEL now. Of a run it takes the last weights, which the run's other measures are of."""
        encoder = load_encoder(model, checkpoint="last").encoder.to(self._device)
        extractor = FeatureExtractor(encoder.feature_map, self._device)
        train_batches, val_batches = self._batches
        scored = list(extractor.encode(val_batches))
        probe = run_probe(extractor.encode(train_batches), scored, self._device)

        maps_by_id: dict[int, Tensor] = {}
        masks: list[Tensor] = []
        for batch in scored:
            assert batch.labels is not None
            maps_by_id.update(zip(batch.ids.tolist(), batch.features, strict=True))
            masks.extend(batch.labels)
        maps = list(maps_by_id.values())
        for_pcr = evenly_spaced(len(maps), _PCR_IMAGES)
        pcr_maps = [maps[place] for place in for_pcr]
        return {
            MIOU: probe.scores["miou"],
            DSE: dse([features.flatten(1).T for features in maps[:_DSE_IMAGES]]),
            PCR_WHOLE: confusion_beyond(pcr_maps, 0),
            PCR_APART: confusion_beyond(pcr_maps, 1),
            HARMLESS: harmless_share(pcr_maps, [masks[place] for place in for_pcr]),
            **{key: reference.agreement_of(maps_by_id) for key, reference in self._references.items()},
        }

    @cached_property
    def _batches(self) -> tuple[list[Batch], list[Batch]]:
        """The decoded images to fit the probe on, and those that everything is measured on."""
        train_batches, val_batches = _probe_batches(Experiment(self._request))
        return list(train_batches), list(val_batches)

    @cached_property
    def _references(self) -> dict[str, ReferenceLabels]:
        _, val_batches = self._batches
        return {
            key: ReferenceLabels(model, self._clusters, lambda: val_batches, self._device)
            for key, model in self._reference_models.items()
        }


def _probe_batches(experiment: Experiment) -> tuple[Iterator[Batch], Iterator[Batch]]:
    data = experiment.make(experiment.checked["data"], LightningDataModule)
    splits = data.probe_batches() if isinstance(data, DenseData) else None
    if splits is None:
        raise UserError("This study needs masks for train and val. See what is found with `dclfw data DIR`.")
    return splits
