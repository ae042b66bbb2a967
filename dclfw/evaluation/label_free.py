"""The paper's two measures without labels (its section 4), the effective rank and agreement, for any model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.base.spacing import evenly_spaced
from dclfw.core.attention import Attention
from dclfw.core.types import Batch, Encoding, View
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.files.skipped import Skipped
from dclfw.data.loading.batches import Batches, finish
from dclfw.data.loading.cutting import DEFAULT_SIZE
from dclfw.data.loading.order import FixedOrder
from dclfw.data.loading.probe_images import AgreementImages
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Crop, byol_crops
from dclfw.encoders.base import Encoder
from dclfw.encoders.calibration import calibrated_batchnorm
from dclfw.encoders.encodings import Encodings
from dclfw.features.reference_clusters import ReferenceLabels, lineage_of
from dclfw.heads.base import Head
from dclfw.losses.mse import MSELoss
from dclfw.metrics.effective_rank import effective_rank
from dclfw.metrics.health import AGREEMENT, CIRCULAR
from dclfw.metrics.pcr import PCR
from dclfw.strategies.distance import Distance
from dclfw.terms.term import Term
from dclfw.weights.backbone import Backbone
from dclfw.weights.heads import load_heads
from dclfw.weights.load import Loaded

_BATCH_SIZE = 16
_CLUSTERS = 16  # a run's default
_LOSS = "val/loss"
_BACKBONE_LOSS = "val/backbone/loss"


class _OneMap(NamedTuple):
    """Stands in for the encoder, whose own ``encode`` may want masks or query views."""

    backbone: Backbone
    level: int

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        maps = self.backbone.maps(views[index].images)[self.level]
        return Encoding(views[index], (maps,), maps.mean(dim=(2, 3)))

    def attention(self, view: View) -> Attention:
        return self.backbone.encoder.attention(view)


def score(
    loaded: Loaded,
    source: ImageSource,
    *,
    size: int | None = None,
    stride: int | None = None,
    images: int,
    max_patches: int,
    seed: int,
    device: str | torch.device = "cpu",
    reference: str | None = None,
    bands: Sequence[int] | None = None,
    skipped: Skipped | None = None,
) -> dict[str, Any]:
    """Return the metrics of a model by their usual keys, with what they were computed on.

    The loss is PixPro's for every model: -2 times the mean cosine of the patches that ``Distance`` pairs, summed over
    both directions.

    Args:
        loaded: The model.
        source: The images.
        size: The side of the views. By default 224, or the encoder's ``img_size``.
        stride: Which of the backbone's maps to measure. By default, the last.
        images: The most images to use.
        max_patches: The most patches in the pool of PCR and the effective rank.
        seed: Fixes the views.
        device: Where to compute.
        reference: Any MODEL, to measure agreement with. That is on whole images and the map nearest to stride 16.
        bands: The bands, counted from 1, that an RGB reference gets.
        skipped: What counts the images that cannot be read.
    """
    backbone = Backbone(loaded.encoder).to(device)
    if stride is None:
        stride = backbone.strides[-1]
    _check_settings(backbone, stride, size, images, seed)
    if len(source) < 2:
        raise UserError("It takes at least two images to score a model. Give a larger folder as --data.root.")
    if skipped is None:
        skipped = Skipped()
    level = backbone.strides.index(stride)
    indices = evenly_spaced(len(source), images)
    side: Any = loaded.encoder.options.get("img_size", 224) if size is None else size
    batches = partial(_batches, source, indices, byol_crops(side), seed, device)
    terms, loss_on = _terms(loaded, backbone, level)
    pcr = PCR(max_patches).to(device)

    def calibrate() -> None:
        for batch in batches():
            backbone(torch.cat([view.images for view in batch.views]))

    agreement = {}
    with torch.no_grad(), calibrated_batchnorm(backbone, calibrate):
        loss_sums, seen = _measure_views(_OneMap(backbone, level), batches(), terms, pcr, skipped)
        if reference is not None:
            agreement = _agreement(loaded, reference, source, indices, device, bands)
    if seen < 2:
        raise UserError("It takes at least two images that can be read to score a model.")

    result: dict[str, Any] = {f"features/{key}": float(value) for key, value in pcr.compute().items()}
    result["features/effective_rank"] = effective_rank(torch.cat(pcr.pool()))
    result[_LOSS] = loss_sums.get(_LOSS, loss_sums[_BACKBONE_LOSS]) / seen
    result[_BACKBONE_LOSS] = loss_sums[_BACKBONE_LOSS] / seen
    result |= agreement
    result |= {"model": loaded.description, "loss_on": loss_on, "images": seen, "size": side, "stride": stride}
    if skipped.reasons:
        result[SKIPPED] = len(skipped.reasons)
    return result


def _check_settings(backbone: Backbone, stride: int, size: int | None, images: int, seed: int) -> None:
    if stride not in backbone.strides:
        raise UserError(f"The model has no map of stride {stride}. Give --stride one of {list(backbone.strides)}.")
    check_range("--data.monitor_size", images, 2)
    check_range("--data.seed", seed)
    if size is not None:
        check_range("--size", size, backbone.strides[-1])


def _measure_views(
    encoder: _OneMap, batches: Iterator[Batch], terms: dict[str, Term], pcr: PCR, skipped: Skipped
) -> tuple[dict[str, float], int]:
    """Add each first view to the pool of ``pcr``. Return each term's loss summed over the images, and their number."""
    loss_sums = dict.fromkeys(terms, 0.0)
    seen = 0
    for batch in batches:
        skipped.add(batch.skipped)
        if batch.ids[0] < 0:  # none of its images can be read
            continue
        seen += len(batch.ids)
        encodings = Encodings(cast(Encoder, encoder), batch.views)
        pcr.update(encodings[0].maps[0], batch.ids)
        for key, term in terms.items():
            mean_of_directions = float(term.to(pcr.device)(encodings, None, 1.0).loss)
            loss_sums[key] += 2 * mean_of_directions * len(batch.ids)
    return loss_sums, seen


def _agreement(
    loaded: Loaded,
    reference: str,
    source: ImageSource,
    indices: Sequence[int],
    device: str | torch.device,
    bands: Sequence[int] | None,
) -> dict[str, float]:
    """Return the agreement with a reference, and a mark if the model descends from that reference."""
    images = AgreementImages(source, indices, DEFAULT_SIZE)  # so that agreement has the same value as in a run

    def batches() -> Iterator[Batch]:
        for request in FixedOrder(indices, _BATCH_SIZE):
            yield from images.batches(images.pieces[request], _BATCH_SIZE)

    labels = ReferenceLabels(reference, _CLUSTERS, batches, device, bands)
    values = {AGREEMENT: labels.agreement(loaded.encoder.feature_map)}
    if labels.lineage == lineage_of(loaded.encoder.model):
        values[CIRCULAR] = 1
    return values


def _terms(loaded: Loaded, backbone: Backbone, level: int) -> tuple[dict[str, Term], str]:
    """Return the losses by their keys, and a phrase for what ``val/loss`` is computed on.

    One loss is on the backbone's features. A second goes through the model's heads, if it has any for this map.
    """
    terms = {_BACKBONE_LOSS: Term(MSELoss(), Distance(), projector=Head()).eval()}
    if level != len(backbone.strides) - 1:
        return terms, "backbone features, because --stride is not the last map"
    try:
        heads = load_heads(loaded.stored, backbone.channels[level])
    except UserError as reason:
        return terms, f"backbone features, because {str(reason).rstrip('.')}"
    terms[_LOSS] = Term(MSELoss(), Distance(), projector=heads.projector, predictor=heads.predictor).eval()
    return terms, heads.description


def _batches(
    source: ImageSource, indices: Sequence[int], crops: Sequence[Crop], seed: int, device: str | torch.device
) -> Iterator[Batch]:
    batches = Batches(source, crops, seed)
    for request in FixedOrder(indices, _BATCH_SIZE):
        yield finish(apply_to_collection(batches[request], Tensor, Tensor.to, device), crops)
