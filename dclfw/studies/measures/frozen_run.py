"""One row of the study of pairs on frozen features: a head from some pairs, or a control that needs none."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.config.experiment import Experiment
from dclfw.config.request import Request
from dclfw.core.labels import unpacked
from dclfw.data.source import Splits
from dclfw.datamodules.folder import FolderData
from dclfw.engine.hooks.final_validation import FinalValidation
from dclfw.engine.scope import job
from dclfw.engine.starting import start_from, starts_trained
from dclfw.engine.trainer import make_trainer
from dclfw.features.clusters import MOST_PATCHES, fit_clusters, leading_channels
from dclfw.features.extraction import EncodedBatch, FeatureExtractor
from dclfw.features.probing import run_probe
from dclfw.frozen import fitting
from dclfw.frozen.stored_maps import StoredMaps
from dclfw.heads.spectral import SpectralHead
from dclfw.metrics.health import MIOU
from dclfw.metrics.scores.matching import match, matched_counts, overlaps
from dclfw.metrics.scores.probe import Predict, pooled_scores, stacked_counts
from dclfw.modules.frozen_contrast import FrozenContrast

CLUSTER_MIOU = "cluster/miou"
FEATURES = "the frozen features"
CONTROLS = {
    "PCA": {"centers": 0, "smoothing": 0},
    "kernel PCA": {"smoothing": 0},
    "PCA, smoothed": {"centers": 0},
    "kernel PCA, smoothed": {},
}
"""The heads that need no pairs, each by how it differs from the recipe's."""

_QUIET = {
    "trainer.devices": 1,
    "trainer.enable_progress_bar": False,
    "trainer.enable_checkpointing": False,
    "probe.every_n_epochs": 0,
    "pictures.every_n_epochs": 0,
}


class BenchmarkData(FolderData):
    """A folder that is measured on the split that ``evaluate`` scores, which is ``test`` if that has masks."""

    def monitor_splits(self) -> Splits:
        _ = self.sources  # first, because the channels and the value range are those of the training images
        train, scored, _ = self.images.layout.benchmark(False, None, self.seed)
        self.images.choose_reading((train, scored))
        return Splits(train, scored)


class Labelled(NamedTuple):
    """The probe's batches, with some features."""

    train: Sequence[EncodedBatch]
    scored: Sequence[EncodedBatch]

    def through(self, head: Callable[[Tensor], Tensor]) -> "Labelled":
        """Return the same batches with what ``head`` makes of their features."""
        with torch.no_grad():
            return Labelled(*([batch._replace(features=head(batch.features)) for batch in split] for split in self))

    def classes(self) -> Tensor:
        """Return the classes that the training masks hold."""
        found = torch.cat([mask.unique() for _, mask in _examples(self.train)]).unique().long()
        return found[found >= 0]

    def patches(self, seed: int) -> Tensor:
        """Return the features (P, D) of a random sample of the training patches."""
        rows = torch.cat([batch.features.movedim(1, -1).flatten(0, 2) for batch in self.train])
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:MOST_PATCHES]]

    def matched_miou(self, predict: Predict) -> float:
        """Return the mIoU of as many clusters as there are classes, after one matching over the scored images."""
        classes = self.classes()
        by_image = [overlaps(predict, features, mask) for features, mask in _examples(self.scored)]
        class_of = match(by_image, len(classes), classes)
        return pooled_scores(stacked_counts([matched_counts(rows, class_of) for rows in by_image]).sum(dim=0))["miou"]


@job()
def run_pairs(request: Request) -> dict[str, float]:
    """Fit the recipe's head to the request's pairs, and return the run's measures and the head's two scores."""
    experiment, model = _started(request)
    trainer = make_trainer(experiment, [FinalValidation()])
    trainer.fit(model, datamodule=experiment.datamodule)
    measures = {key: float(value) for key, value in trainer.callback_metrics.items() if not key.startswith("step/")}
    outputs = _encoded(experiment, model).through(model.to(experiment.device()).head)
    return measures | _scores(outputs, experiment.config["seed_everything"], bool(model.head.is_ordered))


@job()
def run_control(name: str, request: Request) -> dict[str, float]:
    """Return the two scores of the frozen features, or of one of ``CONTROLS`` as wide as the recipe's head."""
    experiment, model = _started(request)
    seed = experiment.config["seed_everything"]
    features = _encoded(experiment, model)
    if name == FEATURES:
        return _scores(features, seed, is_ordered=False)
    head = SpectralHead(**{**model.head.arguments(), **CONTROLS[name]})
    patches = features.patches(seed)
    head.build(patches.shape[1])
    fitting.measure(head.to(patches.device), patches, seed)
    _, axes = fitting.principal_axes(head.inputs(patches))
    head.weight.data.copy_(axes[:, : head.dim])
    return _scores(features.through(head), seed, is_ordered=True)


def frozen_features(request: Request) -> Labelled:
    """Return the frozen features that the request's rows are scored on."""
    return _encoded(*_started(request))


def _started(request: Request) -> tuple[Experiment, FrozenContrast]:
    experiment = Experiment(request.plus(_QUIET))
    model, _ = experiment.build()
    if not isinstance(model, FrozenContrast):
        raise UserError(f"This study fits heads to frozen features, which a {type(model).__name__} does not.")
    if experiment.config["init_from"] is not None:
        start_from(experiment.config["init_from"], model)
    # As in a fit, whose cached features it then shares.
    model.encoder.pretrained = starts_trained(experiment.config["init_from"], model.encoder.pretrained)
    return experiment, model


def _encoded(experiment: Experiment, model: FrozenContrast) -> Labelled:
    data = experiment.datamodule
    assert isinstance(data, BenchmarkData)
    splits = data.probe_batches()
    assert splits is not None, "a benchmark has masks"
    device = experiment.device()
    extractor = FeatureExtractor(StoredMaps(model.encoder.to(device).eval(), model.cache_gb), device)
    return Labelled(*(list(extractor.encode(batches)) for batches in splits))


def _scores(outputs: Labelled, seed: int, is_ordered: bool) -> dict[str, float]:
    device = outputs.train[0].features.device
    count = len(outputs.classes())
    clusters = fit_clusters(outputs.patches(seed), count, seed, leading_channels(count) if is_ordered else None)
    return {
        MIOU: run_probe(outputs.train, outputs.scored, device).scores["miou"],
        CLUSTER_MIOU: outputs.matched_miou(clusters.to(device).predict),
    }


def _examples(batches: Sequence[EncodedBatch]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each image's features (D, h, w) and its whole mask."""
    for batch in batches:
        assert batch.masks is not None
        yield from zip(batch.features, map(unpacked, batch.masks), strict=True)
