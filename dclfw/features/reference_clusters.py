"""A frozen reference encoder's clusters of a set of images, which stand in for masks."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.base.files import replacing
from dclfw.base.spacing import evenly_spaced
from dclfw.core.pixel_values import for_model
from dclfw.core.types import Batch
from dclfw.metrics import agreement
from dclfw.metrics.pseudo_labels import cluster_maps
from dclfw.storage.cache import CACHE_VERSION, cache_dir
from dclfw.weights.load import fingerprint_of, load_encoder

CIRCULAR = (
    "it is circular here, because the reference is also {}, and so agrees with itself. It does not choose a checkpoint "
    "or a candidate. Give masks as --data.monitor_root, or a --pairs.reference that has no part in the training."
)


class ReferenceLabels:
    """Each image's clusters under the frozen encoder ``model``. They are computed once and kept on disk.

    Args:
        model: Any MODEL.
        clusters: How many clusters stand in for the classes of alpha. Agreement has a fixed number of its own.
        images: Gives batches of the whole images, the same each time and on every rank.
        device: Where to compute.
        bands: Those that an RGB reference gets of images with other channels, counted from 1.
    """

    def __init__(
        self,
        model: str,
        clusters: int,
        images: Callable[[], Iterable[Batch]],
        device: Any,
        bands: Sequence[int] | None = None,
    ) -> None:
        loaded = load_encoder(model)
        if not loaded.trained:
            raise UserError(f"pairs.reference {model} is untrained. Name trained weights, such as resnet18.a1_in1k.")
        self._images, self._device, self.lineage = images, device, lineage_of(loaded.encoder.model)
        settings = CACHE_VERSION, fingerprint_of(loaded.encoder), loaded.encoder.strides, clusters, *(bands or ())
        digest = hashlib.sha256(repr(settings).encode())
        ids = []
        for batch in images():
            digest.update(f"{batch.ids} {batch.views[0].images.shape}".encode())
            digest.update(batch.views[0].images.contiguous().numpy().data)
            ids += batch.ids.tolist()
        path = cache_dir() / "clusters" / f"{digest.hexdigest()[:32]}.safetensors"
        try:
            found = safetensors.torch.load_file(path)
        except (OSError, safetensors.SafetensorError):
            encoder = loaded.encoder.to(device)

            def feature_map(pixels: Tensor) -> Tensor:
                return encoder.feature_map(for_model(pixels, encoder.in_channels, bands))

            maps = [features.cpu() for _, features in self._maps(feature_map, set(ids))]
            kinds = {"fine": cluster_maps(maps, clusters), "patches": cluster_maps(maps, agreement.CLUSTERS, 1)}
            found = {f"{kind} {id_}": own for kind in kinds for id_, own in zip(ids, kinds[kind], strict=True)}
            with suppress(OSError), replacing(path, shared=True) as file:  # a cache that cannot be used only costs time
                file.write(safetensors.torch.save({key: own.int().contiguous() for key, own in found.items()}))
        self._fine, self._patches = (
            {id_: found[f"{kind} {id_}"].long() for id_ in ids} for kind in ("fine", "patches")
        )

    def __call__(self, ids: Tensor) -> Tensor:
        return torch.stack([self._fine[id_] for id_ in ids.tolist()]).to(ids.device)

    def agreement(self, feature_map: Callable[[Tensor], Tensor]) -> float:
        """Return a model's agreement, on as many evenly spaced images as hold 16,384 of its patches."""
        first = set(list(self._patches)[:1])
        each = next((features[0].numel() for _, features in self._maps(feature_map, first)), 1)
        return self.agreement_of(dict(self._maps(feature_map, set(self._pool(each)))))

    def agreement_of(self, maps: Mapping[int, Tensor]) -> float:
        """Return the same, given the model's features (D, h, w) of the images by their ids."""
        ids = self._pool(next((features[0].numel() for features in maps.values()), 1))
        return agreement.agreement([maps[id_] for id_ in ids], [self._patches[id_] for id_ in ids])

    def _pool(self, patches_per_image: int) -> list[int]:
        ids = list(self._patches)
        return [ids[place] for place in evenly_spaced(len(ids), max(2, agreement.MOST_PATCHES // patches_per_image))]

    @torch.no_grad()
    def _maps(self, feature_map: Callable[[Tensor], Tensor], ids: set[int]) -> Iterator[tuple[int, Tensor]]:
        for batch in self._images():
            if places := [place for place, id_ in enumerate(batch.ids.tolist()) if id_ in ids]:
                maps = feature_map(batch.views[0].images[places].to(self._device))
                yield from zip(batch.ids[places].tolist(), maps, strict=True)


def lineage_of(network: nn.Module) -> str:
    """Return a digest of a network's first matrix. A model shares it with those that were fine-tuned further up."""
    first = next((weight for weight in network.parameters() if weight.dim() > 1 and weight.any()), torch.zeros(1))
    return hashlib.sha256(first.detach().float().cpu().contiguous().numpy().data).hexdigest()[:16]
