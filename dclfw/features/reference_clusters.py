"""A frozen reference encoder's clusters of a set of images, which stand in for masks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.core.geometry import IGNORE
from dclfw.core.labels import nearest_labels
from dclfw.core.types import Batch, Pairs
from dclfw.data.loading.pieces import image_of
from dclfw.encoders.base import Encoder
from dclfw.features.extraction import FeatureExtractor, FeatureMap, whole_image_batch
from dclfw.features.probing import counts_by_image
from dclfw.metrics import agreement
from dclfw.metrics.agreement import agreement_counts, agreement_from
from dclfw.metrics.kmeans import k_means
from dclfw.metrics.pair_measures import Evidence
from dclfw.metrics.patch_graph import with_features_of
from dclfw.storage.cache import CACHE_VERSION, Arrays, Cache, digest
from dclfw.weights.identity import identity_of_encoder, in_full_precision
from dclfw.weights.load import load_encoder

CIRCULAR = (
    "it is circular here, because the reference is also {}, and so agrees with itself. It does not choose a checkpoint "
    "or a candidate. Give masks as --data.monitor_root, or a --pairs.reference that has no part in the training."
)

_CONTENTS = "clusters and features"
_FINE_SCALE = 4  # labels along each side of a patch, for alpha
_LONGEST_JOINED = 1024  # labels along a strip, which bounds the memory for a batch of them

_Pieces = dict[int, list[tuple[list[float], Tensor]]]
"""The box and the labels (h, w) of each piece of an image, by the image's id."""


class ReferenceLabels:
    """Each image's clusters under the frozen encoder ``model``. They and its features are computed once and cached.

    There are two clusterings: a fine one that stands in for the masks of alpha, and one with a label for each patch,
    which agreement is measured against.

    Args:
        model: Any MODEL.
        clusters: How many clusters stand in for the classes of alpha. Agreement has a fixed number of its own.
        images: Gives batches of the whole images, or of their pieces, the same each time and on every rank.
        device: Where to compute.
        bands: The bands, counted from 1, that an RGB reference gets of images with other channels.
    """

    def __init__(
        self,
        model: str,
        clusters: int,
        images: Callable[[], Iterable[Batch]],
        device: torch.device | str,
        bands: Sequence[int] | None = None,
    ) -> None:
        loaded = load_encoder(model)
        if not loaded.trained:
            raise UserError(f"pairs.reference {model} is untrained. Name trained weights, such as resnet18.a1_in1k.")
        encoder = loaded.encoder
        self.lineage = lineage_of(encoder.model)
        self.measured: list[int] = []
        """The ids of the images that agreement was last measured on."""
        self.counts: Tensor | None = None
        """The ``agreement_counts`` of those images."""
        self._images = images
        self._device = device
        name, boxes = self._identify(encoder, clusters, bands)
        self._ids = list(boxes)
        entry = Cache("clusters").fetch(name, lambda: self._cluster(encoder, clusters, bands))
        self._fine: _Pieces = {}
        for id_, box in boxes.items():
            self._fine.setdefault(image_of(id_), []).append((box, torch.tensor(entry[f"fine {id_}"]).long()))
        self._patches = {id_: torch.tensor(entry[f"patches {id_}"]).long() for id_ in self._ids}
        maps = [torch.tensor(entry[f"features {id_}"]) for id_ in self._ids]
        with in_full_precision("cpu"):
            self._features = torch.cat([own.flatten(1).T for own in maps])
        # Each piece's map of the rows in `_features`, which can be joined as labels are.
        self._rows: _Pieces = {}
        places = torch.arange(len(self._features)).split([own[0].numel() for own in maps])
        for (id_, box), own, rows in zip(boxes.items(), maps, places, strict=True):
            self._rows.setdefault(image_of(id_), []).append((box, rows.view(own.shape[1:])))

    def __call__(self, ids: Tensor) -> Tensor:
        """Return the fine clusters (N, H, W) of these images, in the form of labels."""
        return _of_whole_images(self._fine, ids).to(ids.device)

    def added_to(self, evidence: Evidence, pairs: Pairs, ids: Tensor) -> Evidence:
        """Add the images' clusters to what is known of a batch's pairs, and their features if it has no frozen ones."""
        if evidence.frozen is None:
            rows = _of_whole_images(self._rows, ids)
            if (rows != IGNORE).all():  # of a very long strip, only some pieces are seen
                maps = self._features[rows].to(ids.device).movedim(-1, 1)
                evidence = evidence._replace(frozen=with_features_of(pairs, maps))
        return evidence._replace(clusters=self(ids))

    def agreement(self, feature_map: FeatureMap) -> float:
        """Return a model's agreement, on as many evenly spaced images as hold 16,384 of its patches."""
        extractor = FeatureExtractor(feature_map, self._device)
        first_image = dict(self._maps(extractor, list(self._patches)[:1]))
        return self.agreement_of(dict(self._maps(extractor, set(self._pool(first_image)))))

    def agreement_of(self, maps: Mapping[int, Tensor]) -> float:
        """Return a model's agreement, given its features (D, h, w) of the images by their ids."""
        pool = self._pool(maps)
        self.measured = sorted({image_of(id_) for id_ in pool})
        self.counts = agreement_counts([maps[id_] for id_ in pool], [self._patches[id_] for id_ in pool])
        if self.counts is not None:
            _, self.counts = counts_by_image(dict(zip(pool, self.counts, strict=True)))
        return agreement_from(self.counts)

    def _identify(
        self, encoder: Encoder, clusters: int, bands: Sequence[int] | None
    ) -> tuple[str, dict[int, list[float]]]:
        """Return the name of the cache's entry and each piece's box by its id, from one pass over the images."""
        boxes: dict[int, list[float]] = {}

        def parts() -> Iterator[str | memoryview]:
            yield repr((CACHE_VERSION, _CONTENTS, identity_of_encoder(encoder), clusters, *(bands or ())))
            for batch in self._images():
                boxes.update(zip(batch.ids.tolist(), batch.views[0].boxes.tolist(), strict=True))
                pixels = batch.views[0].images
                yield f"{batch.ids} {pixels.shape}"
                yield pixels.contiguous().numpy().data

        name = f"{digest(parts())}.safetensors"
        return name, boxes

    def _cluster(self, encoder: Encoder, clusters: int, bands: Sequence[int] | None) -> Arrays:
        """Return the features and both clusterings of each image, as the cache keeps them."""
        extractor = FeatureExtractor.for_any_images(encoder, self._device, bands)
        with in_full_precision(self._device):
            maps = [features.cpu() for _, features in self._maps(extractor, set(self._ids))]
        clusterings = {
            "fine": cluster_maps(maps, clusters, _FINE_SCALE),
            "patches": cluster_maps(maps, agreement.CLUSTERS, 1),
        }
        entry = {f"features {id_}": own.half().contiguous().numpy() for id_, own in zip(self._ids, maps, strict=True)}
        for kind, label_maps in clusterings.items():
            for id_, labels in zip(self._ids, label_maps, strict=True):
                entry[f"{kind} {id_}"] = labels.int().contiguous().numpy()
        return entry

    def _pool(self, maps: Mapping[int, Tensor]) -> list[int]:
        """Return the ids of the images to measure agreement on, for a model whose maps are like the first of these."""
        patches_per_image = next((features[0].numel() for features in maps.values()), 1)
        count = max(2, agreement.MOST_PATCHES // patches_per_image)
        ids = list(self._patches)
        return [ids[place] for place in evenly_spaced(len(ids), count)]

    def _maps(self, extractor: FeatureExtractor, ids: Collection[int]) -> Iterator[tuple[int, Tensor]]:
        """Yield the id and the features (D, h, w) of each of these images."""
        for batch in extractor.encode(self._batches_of(ids)):
            yield from zip(batch.ids.tolist(), batch.features, strict=True)

    def _batches_of(self, ids: Collection[int]) -> Iterator[Batch]:
        for batch in self._images():
            places = [place for place, id_ in enumerate(batch.ids.tolist()) if id_ in ids]
            if places:
                yield whole_image_batch(batch.views[0].images[places], batch.ids[places])


def _of_whole_images(pieces: _Pieces, ids: Tensor) -> Tensor:
    """Return the labels (N, H, W) of these images, from those of their pieces."""
    maps = [_joined(pieces[id_]) for id_ in ids.tolist()]
    size = [max(sides) for sides in zip(*(labels.shape for labels in maps), strict=True)]
    return torch.stack([nearest_labels(labels, size) for labels in maps])


def _joined(pieces: Sequence[tuple[list[float], Tensor]]) -> Tensor:
    """Return an image's labels (H, W), given the box and the labels of some of its pieces. The rest is ignored."""
    (left, top, right, bottom), first = pieces[0]
    height, width = (
        min(round(side / share), max(side, _LONGEST_JOINED))
        for side, share in zip(first.shape, (bottom - top, right - left), strict=True)
    )
    whole = first.new_full((height, width), IGNORE)
    for (left, top, right, bottom), labels in pieces:
        part = whole[round(top * height) : round(bottom * height), round(left * width) : round(right * width)]
        if part.numel():
            part.copy_(nearest_labels(labels, part.shape))
    return whole


def cluster_maps(maps: Sequence[Tensor], clusters: int, scale: int) -> list[Tensor]:
    """Cluster the centered patches of all maps (D, h, w), and return label maps that are ``scale`` times as fine."""
    patches = torch.cat([features.flatten(1).T for features in maps]).double()
    mean = patches.mean(dim=0)
    centers = k_means(F.normalize(patches - mean, dim=1), clusters, torch.Generator().manual_seed(0), spherical=True)
    label_maps = []
    for features in maps:
        cosines = torch.einsum("cd,dhw->chw", centers, F.normalize(features - mean[:, None, None], dim=0))
        label_maps.append(F.interpolate(cosines[None], scale_factor=scale, mode="bilinear")[0].argmax(dim=0))
    return label_maps


def lineage_of(network: nn.Module) -> str:
    """Return a digest of a network's first matrix, which stays the same while only later layers are fine-tuned."""
    matrices = (weight for weight in network.parameters() if weight.dim() > 1 and weight.any())
    first = next(matrices, torch.zeros(1))
    return digest([first.detach().float().cpu().contiguous().numpy().data])[:16]
