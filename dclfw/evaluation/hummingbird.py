"""Nearest-neighbor segmentation by the protocol of open-hummingbird-eval, in which others publish figures.

Every image and mask is squashed to one size. Each crop gives the memory the same number of patches, favoring rare
classes. Void counts as class 0 in the memory, and is ignored in the score. Before scoring, one Hungarian matching by
IoU gives each predicted class a true one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from timm.data import IMAGENET_DEFAULT_STD
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.core.labels import nearest_labels
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.pieces import Pieces
from dclfw.data.views.color import Color, ColorDraw
from dclfw.data.views.crop import Crop, Window
from dclfw.encoders.base import Encoder
from dclfw.evaluation.encoding import encoded_views, frozen
from dclfw.evaluation.knn import Memory, memory_of
from dclfw.evaluation.patches import PatchSample, rare_first
from dclfw.evaluation.pictures import SegmentedImage
from dclfw.evaluation.segmentation import ScoredPiece, label_draws, summarized
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks
from dclfw.metrics.scores.matching import matched_counts, overlaps
from dclfw.metrics.scores.probe import stacked_counts

_BACKGROUND = 0
_BLUE_DEVIATION = 0.255  # where ImageNet's is 0.225. The published figures have this slip.
_JITTER = 0.1


class _Whole(Cutting):
    """Cuts no image, so that even a strip is squashed."""

    def windows(self, width: int, height: int) -> list[Window]:
        return [Window(0, 0, width, height)]


class _EachJitterApart(Color):
    """Changes brightness, contrast, saturation and hue, in this order, each in half of the images."""

    def draw(self, rng: np.random.Generator) -> ColorDraw:
        brightness, contrast, saturation, hue = rng.uniform(-_JITTER, _JITTER, 4) * (rng.random(4) < 0.5)
        return ColorDraw(1 + brightness, 1 + contrast, 1 + saturation, hue)


class _Scored(NamedTuple):
    id: int
    overlaps: list[Tensor]
    """Its ``overlaps`` under each draw's memory."""
    pictured: SegmentedImage | None


def evaluate_hummingbird(job: TaskInputs) -> TaskScores:
    """Label each patch by its nearest training patches, and match the classes on IoU before they are scored."""
    stride = job.encoder.strides[job.encoder.level_near(16)]
    height, width = (max(1, side // stride) * stride for side in job.settings.data.probe_size)
    with _published_blue(job.encoder), frozen(job):
        memories = [memory_of(job, from_all_ranks(_samples(job, (height, width), own))) for own in label_draws(job)]
        scored = from_all_ranks(_scored(job, (height, width), memories))
    matchings = [_matched_on_iou([image.overlaps[draw] for image in scored]) for draw in range(len(memories))]
    pieces = [
        ScoredPiece(image.id, stacked_counts(list(map(matched_counts, image.overlaps, matchings))), image.pictured)
        for image in scored
    ]
    learned = set.intersection(*(set(memory.classes.tolist()) for memory in memories))
    scores = summarized(job, pieces, "probe", learned, with_spread=job.settings.labels is not None)
    scores.metrics["probe/patches"] = len(memories[0].keys)
    return scores


@contextmanager
def _published_blue(encoder: Encoder) -> Iterator[None]:
    """Within the block, an encoder that takes ImageNet's deviations divides blue by that of the open implementation."""
    own = encoder.std
    if own.numel() == 3 and torch.allclose(own.flatten().cpu(), torch.tensor(IMAGENET_DEFAULT_STD)):
        encoder.std = own.clone()
        encoder.std[2] = _BLUE_DEVIATION
    try:
        yield
    finally:
        encoder.std = own.to(encoder.std.device)


def _samples(job: TaskInputs, size: tuple[int, int], drawn: Sequence[int]) -> Iterator[tuple[object, PatchSample]]:
    """Yield as many patches of each view, by its pass and its id. Void pixels count as background."""
    knn = job.settings.knn
    per_view = knn.memory_size // (len(drawn) * knn.passes)
    if per_view == 0:
        raise UserError(f"--knn.memory_size must be at least {len(drawn) * knn.passes}, for a patch of each view.")
    crop = Crop(size, (0.5, 1), (3 / 4, 4 / 3), flip=0, color=_EachJitterApart(gray=0))
    for visit in range(knn.passes):
        seed = job.settings.seed_everything * knn.passes + visit
        pieces = Pieces(job.data.train, _Whole(size), crop, seed)
        for view in encoded_views(job, pieces, drawn, f"Encoding, pass {visit + 1} of {knn.passes}"):
            labels = nearest_labels(view.labels, size)
            sample = PatchSample.of(view.features, labels.masked_fill(labels == IGNORE, _BACKGROUND))
            order = rare_first(sample.shares, np.random.default_rng((seed, view.id)))
            yield (visit, view.id), sample.only(order[:per_view])


def _scored(job: TaskInputs, size: tuple[int, int], memories: Sequence[Memory]) -> Iterator[tuple[int, _Scored]]:
    """Yield this rank's scored images, whose masks are brought to the network's size."""
    source = job.data.scored
    pictured_ids = evenly_spaced(len(source), PICTURED_IMAGES)
    pieces = Pieces(source, _Whole(size), Crop(size, scale=None, flip=0))
    for view in encoded_views(job, pieces, range(len(source)), "Scoring"):
        labels = nearest_labels(view.labels, size)
        pictured = None
        if view.id in pictured_ids:
            pictured = SegmentedImage(view.image.cpu().clone(), labels, memories[0].predict(view.features, size).cpu())
        yield view.id, _Scored(view.id, [overlaps(own.predict, view.features, labels) for own in memories], pictured)


def _matched_on_iou(by_image: Sequence[Tensor]) -> Tensor:
    """Return the class that each predicted one counts as, all different, such that the sum of the IoUs is highest."""
    predicted, label, pixels = torch.cat([torch.zeros(1, 3, dtype=torch.long), *by_image]).unbind(dim=1)
    classes = torch.cat([predicted, label]).unique()
    places = (torch.searchsorted(classes, predicted.contiguous()), torch.searchsorted(classes, label.contiguous()))
    both = pixels.new_zeros(len(classes), len(classes)).index_put_(places, pixels, accumulate=True).double()
    either = both.sum(dim=0, keepdim=True) + both.sum(dim=1, keepdim=True) - both
    _, chosen = linear_sum_assignment((both / either.clamp(min=1)).numpy(), maximize=True)
    return torch.arange(int(classes[-1]) + 1).index_put_((classes,), classes[chosen])
