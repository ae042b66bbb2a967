"""The paper's two measures without labels (its section 4), the effective rank and agreement, for any model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.base.spacing import evenly_spaced
from dclfw.core.types import Batch, Encoding, View
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.files.skipped import Skipped
from dclfw.data.loading.batches import Batches, finish
from dclfw.data.loading.order import FixedOrder
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Crop, byol_crops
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
_WHOLE_SIZE, _CLUSTERS = (192, 256), 16  # as a run has them by default


class _OneMap(NamedTuple):
    """Stands in for the encoder, whose own ``encode`` may want masks or query views."""

    backbone: Backbone
    level: int

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        maps = self.backbone.maps(views[index].images)[self.level]
        return Encoding(views[index], (maps,), maps.mean(dim=(2, 3)))


def score(
    loaded: Loaded,
    source: ImageSource,
    *,
    size: int | None = None,
    stride: int | None = None,
    images: int = 256,
    max_patches: int = 16384,
    seed: int = 0,
    device: str | torch.device = "cpu",
    reference: str | None = None,
    bands: Sequence[int] | None = None,
    skipped: Skipped | None = None,
) -> dict[str, Any]:
    """The metrics of ``loaded`` by their usual keys, with what they were computed on.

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
        bands: Those that an RGB reference gets, counted from 1.
        skipped: What counts the images that cannot be read.
    """
    backbone = Backbone(loaded.encoder).to(device)
    stride = backbone.strides[-1] if stride is None else stride
    if stride not in backbone.strides:
        raise UserError(f"The model has no map of stride {stride}. Give --stride one of {list(backbone.strides)}.")
    check_range("--data.monitor_size", images, 2)
    check_range("--data.seed", seed)
    if size is not None:
        check_range("--size", size, backbone.strides[-1])
    if len(source) < 2:
        raise UserError("It takes at least two images to score a model. Give a larger folder as --data.root.")
    skipped, seen = skipped or Skipped(), 0
    level, indices = backbone.strides.index(stride), evenly_spaced(len(source), images)
    side: Any = loaded.encoder.options.get("img_size", 224) if size is None else size
    crops = byol_crops(side)
    terms, loss_on = _terms(loaded, backbone, level)
    pool, totals = PCR(max_patches).to(device), defaultdict[str, float](float)

    def calibrate() -> None:
        for batch in _batches(source, indices, crops, seed, device):
            backbone(torch.cat([view.images for view in batch.views]))

    with torch.no_grad(), calibrated_batchnorm(backbone, calibrate):
        for batch in _batches(source, indices, crops, seed, device):
            skipped.add(batch.skipped)
            if batch.ids[0] < 0:
                continue
            seen += len(batch.ids)
            encodings = Encodings(_OneMap(backbone, level), batch.views)  # type: ignore[arg-type]
            pool.update(encodings[0].maps[0], batch.ids)
            for key, term in terms.items():
                totals[key] += 2 * float(term.to(device)(encodings, None, 1.0).loss) * len(batch.ids)
        agreement = {} if reference is None else _agreement(loaded, reference, source, indices, device, bands)
    if seen < 2:
        raise UserError("It takes at least two images that can be read to score a model.")

    values = {f"features/{key}": float(value) for key, value in pool.compute().items()}
    values["features/effective_rank"] = effective_rank(torch.cat(pool.pool()))
    values["val/loss"] = totals.get("val/loss", totals["val/backbone/loss"]) / seen
    values["val/backbone/loss"] = totals["val/backbone/loss"] / seen
    context = {"model": loaded.description, "loss_on": loss_on, "images": seen, "size": side, "stride": stride}
    return values | agreement | context | ({SKIPPED: len(skipped.reasons)} if skipped.reasons else {})


def _agreement(
    loaded: Loaded,
    reference: str,
    source: ImageSource,
    indices: Sequence[int],
    device: Any,
    bands: Sequence[int] | None,
) -> dict[str, float]:
    whole = [Crop(_WHOLE_SIZE, scale=None, flip=0)]
    labels = ReferenceLabels(reference, _CLUSTERS, lambda: _batches(source, indices, whole, 0, "cpu"), device, bands)
    is_circular = labels.lineage == lineage_of(loaded.encoder.model)
    return {AGREEMENT: labels.agreement(loaded.encoder.feature_map), **({CIRCULAR: 1} if is_circular else {})}


def _terms(loaded: Loaded, backbone: Backbone, level: int) -> tuple[dict[str, Term], str]:
    """The loss on backbone features and, if there are heads for this map, through them; and what ``val/loss`` is on."""
    terms = {"val/backbone/loss": Term(MSELoss(), Distance(), projector=Head()).eval()}
    if level != len(backbone.strides) - 1:
        return terms, "backbone features, because --stride is not the last map"
    try:
        heads = load_heads(loaded.stored, backbone.channels[level])
    except UserError as reason:
        return terms, f"backbone features, because {str(reason).rstrip('.')}"
    terms["val/loss"] = Term(MSELoss(), Distance(), projector=heads.projector, predictor=heads.predictor).eval()
    return terms, heads.description


def _batches(
    source: ImageSource, indices: Sequence[int], crops: Sequence[Crop], seed: int, device: str | torch.device
) -> Iterator[Batch]:
    batches = Batches(source, crops, seed)
    for request in FixedOrder(indices, _BATCH_SIZE):
        batch = batches[request]
        yield finish(batch._replace(views=tuple(_moved(view, device) for view in batch.views)), crops)


def _moved(view: View, device: str | torch.device) -> View:
    moved: dict[str, Any] = {name: part.to(device) for name, part in view._asdict().items() if isinstance(part, Tensor)}
    return view._replace(**moved)
