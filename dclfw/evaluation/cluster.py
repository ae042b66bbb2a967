"""Segmentation without labels: clusters of the training patches, matched to the classes afterwards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.labels import resized_labels
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.pieces import Pieces
from dclfw.evaluation.encoding import encoded_views, frozen, whole_image
from dclfw.evaluation.patches import PatchSample, kept_patches
from dclfw.evaluation.pictures import SegmentedImage
from dclfw.evaluation.segmentation import ScoredPiece, summarized
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks, from_rank_zero
from dclfw.features.clusters import MOST_PATCHES, Clusters, channels_for, fit_clusters
from dclfw.metrics.scores.matching import match, matched_counts, overlaps
from dclfw.metrics.scores.probe import stacked_counts


class _ClusteredPiece(NamedTuple):
    id: int
    overlaps: list[Tensor]
    """The piece's ``overlaps`` under each seed's clusters."""
    pictured: SegmentedImage | None
    """With the first seed's clusters in place of classes."""


def evaluate_cluster(job: TaskInputs) -> TaskScores:
    """Fit as many clusters as the training masks have classes, once for each seed. No other use is made of those."""
    with frozen(job) as cutting:
        found: list[Tensor] = []
        samples = kept_patches(_samples(job, cutting, found), MOST_PATCHES)
        classes = torch.tensor(sorted(set(from_all_ranks((label, label) for label in _listed(found)))))
        if len(classes) < 2:
            raise UserError(f"The training masks hold only the classes {classes.tolist()}, and it takes two.")
        patches = torch.cat([sample.features for sample in samples])
        channels = channels_for(job.encoder, len(classes))
        seeds = [job.settings.seed_everything + draw for draw in range(job.settings.draws)]
        fits = from_rank_zero(lambda: [fit_clusters(patches, len(classes), seed, channels) for seed in seeds])
        clustered = from_all_ranks(_clustered_pieces(job, cutting, [fit.to(job.fabric.device) for fit in fits]))
    pieces = _matched(clustered, classes) if clustered else []
    any_class = range(max((piece.counts.shape[1] for piece in pieces), default=0))  # none has to be learned
    scores = summarized(job, pieces, "cluster", any_class, with_spread=True)
    scores.metrics.update({"cluster/patches": len(patches), "cluster/clusters": len(classes)})
    return scores


def _samples(job: TaskInputs, cutting: Cutting, found: list[Tensor]) -> Iterator[tuple[int, PatchSample]]:
    """Yield each piece's patches in a random order, whether labelled or not, and add its classes to ``found``."""
    train = job.data.train
    indices = evenly_spaced(len(train), MOST_PATCHES)
    for view in encoded_views(job, Pieces(train, cutting, whole_image(job)), indices, "Encoding"):
        sample = PatchSample.of(view.features, view.labels)
        found.append(sample.classes)
        rng = np.random.default_rng((job.settings.seed_everything, view.id))
        order = torch.from_numpy(rng.permutation(len(sample.shares)))
        yield view.id, PatchSample(sample.features[order], sample.shares[:, :0], sample.classes[:0])


def _listed(found: Sequence[Tensor]) -> set[int]:
    return {label for classes in found for label in classes.tolist()}


def _clustered_pieces(
    job: TaskInputs, cutting: Cutting, fits: Sequence[Clusters]
) -> Iterator[tuple[int, _ClusteredPiece]]:
    source = job.data.scored
    pictured_ids = evenly_spaced(len(source), PICTURED_IMAGES)
    for view in encoded_views(job, Pieces(source, cutting, whole_image(job)), range(len(source)), "Scoring"):
        pictured = None
        if view.id in pictured_ids:
            size = view.image.shape[1:]
            clusters = fits[0].predict(view.features, size).cpu()
            pictured = SegmentedImage(view.image.cpu().clone(), resized_labels(view.labels, size), clusters)
        by_seed = [overlaps(fit.predict, view.features, view.labels) for fit in fits]
        yield view.id, _ClusteredPiece(view.id, by_seed, pictured)


def _matched(clustered: Sequence[_ClusteredPiece], classes: Tensor) -> list[ScoredPiece]:
    """Return the pieces' counts, once each seed's clusters have been matched to classes over all of them."""
    by_seed = zip(*(piece.overlaps for piece in clustered), strict=True)
    matchings = [match(of_pieces, len(classes), classes) for of_pieces in by_seed]
    pieces = []
    for piece in clustered:
        counts = stacked_counts(list(map(matched_counts, piece.overlaps, matchings)))
        pictured = piece.pictured
        if pictured is not None:
            pictured = pictured._replace(predicted=matchings[0][pictured.predicted])
        pieces.append(ScoredPiece(piece.id, counts, pictured))
    return pieces
