"""Frozen features of labelled images, for ``linear`` and ``knn``."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from dclfw.base.devices import full_precision
from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.data.loading.cutting import Cutting
from dclfw.data.loading.order import FixedOrder
from dclfw.data.loading.pieces import Pieces
from dclfw.data.views.crop import Crop
from dclfw.encoders.calibration import CALIBRATION_IMAGES, calibrated_batchnorm
from dclfw.evaluation.task import TaskInputs
from dclfw.features.extraction import FeatureExtractor, FeatureMap, check_finite
from dclfw.frozen.stored_maps import StoredMaps

_BATCH_SIZE = 8
_CALIBRATION_BATCH_SIZE = 16
_MOST_PATCHES_PER_IMAGE = 128 * 128


class EncodedView(NamedTuple):
    """One view of one image, or of a piece of it."""

    id: int
    image: Tensor
    features: Tensor
    """(D, h, w)."""
    labels: Tensor
    """(H, W), the part of the mask that the view shows, at its own size and on the CPU."""


def whole_image(job: TaskInputs) -> Crop:
    """Return the view of a whole image at ``probe_size``."""
    height, width = job.settings.data.probe_size
    if height * width > _MOST_PATCHES_PER_IMAGE * max(job.encoder.strides) ** 2:
        raise UserError(
            f"At stride {max(job.encoder.strides)}, an image of {width} x {height} has too many patches to evaluate. "
            "Set a smaller --data.probe_size '[HEIGHT,WIDTH]'."
        )
    return Crop(job.encoder.size_for((height, width)), scale=None, flip=0)


@contextmanager
def frozen(job: TaskInputs) -> Iterator[Cutting]:
    """Within the block the encoder is in eval mode on the device, and an untrained one has BatchNorm statistics.

    The block is given the rule by which the images are cut, which is the same for every encoder.
    """
    crop = whole_image(job)
    train = job.data.train
    cutting = Cutting.of((train, job.data.scored), job.settings.data.probe_size)

    def calibrate() -> None:
        indices = evenly_spaced(len(train), CALIBRATION_IMAGES)
        quotas = cutting.quotas(train, indices, CALIBRATION_IMAGES)
        pieces = Pieces(train, cutting, crop, labels_as=None, quotas=quotas)
        # Every rank sees all these batches, so all get the same statistics.
        for loaded in job.load(pieces, FixedOrder(indices, _CALIBRATION_BATCH_SIZE)):
            for batch, _ in loaded.batches(crop, _CALIBRATION_BATCH_SIZE, job.fabric.device):
                job.encoder.feature_map(batch.views[0].images)

    job.encoder.to(job.fabric.device).eval()
    with torch.no_grad(), full_precision(), calibrated_batchnorm(job.encoder, calibrate):
        yield cutting


def _feature_map(job: TaskInputs) -> FeatureMap:
    """Return the encoder's function. The runs of `frozen` differ only in their heads, so they share cached maps."""
    head = job.encoder.head
    if head is None or job.settings.trainer.precision != "32-true":
        return job.encoder.feature_map
    backbone = copy.copy(job.encoder)
    backbone._modules = {name: part for name, part in backbone._modules.items() if part is not head}
    backbone.head, backbone.channels = None, ()
    maps_of = StoredMaps(backbone, job.cache_gb)
    return lambda images: head(maps_of(images))


def encoded_views(job: TaskInputs, pieces: Pieces, indices: Sequence[int], title: str) -> Iterator[EncodedView]:
    """Yield the views of this rank's share of the images. The batches are the same on any number of ranks."""
    fabric = job.fabric
    batch_size = job.settings.data.batch_size or _BATCH_SIZE
    order = FixedOrder(indices, batch_size, fabric.global_rank, fabric.world_size)
    requests = [request for request in order if not request.filler]
    extractor = FeatureExtractor(_feature_map(job), fabric.device, autocast=fabric.autocast)
    for loaded in job.progress(job.load(pieces, requests), title, len(requests)):
        job.skipped.add(loaded.skipped)
        for batch, labels in loaded.batches(pieces.crop, batch_size, fabric.device):
            images = batch.views[0].images
            features = extractor.features_of(images)
            check_finite(features)
            yield from map(EncodedView, batch.ids.tolist(), images, features.float(), labels)
