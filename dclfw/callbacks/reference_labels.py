"""Labels for the monitor set without masks."""

from typing import Any

import torch
from torch import Tensor

from dclfw.errors import UserError
from dclfw.metrics.pseudo_labels import cluster_maps
from dclfw.weights.load import load_encoder


class ReferenceLabels:
    """Each monitor image's clusters under the frozen encoder ``model``. Every rank computes the same ones, once."""

    def __init__(self, model: str, clusters: int, data: Any, device: torch.device) -> None:
        if not hasattr(data, "monitor_images"):
            raise UserError("pairs.reference needs a dclfw datamodule, whose monitor images it can cluster.")
        loaded = load_encoder(model)
        if not loaded.trained:
            raise UserError(f"pairs.reference {model} is untrained. Name trained weights, such as resnet18.a1_in1k.")
        encoder = loaded.encoder.to(device)
        maps: dict[int, Tensor] = {}
        with torch.no_grad():
            for batch in data.monitor_images():
                features = encoder.feature_map(batch.views[0].images.to(device)).cpu()
                maps |= dict(zip(batch.ids.tolist(), features, strict=True))
        self._labels = dict(zip(maps, cluster_maps(list(maps.values()), clusters), strict=True))

    def __call__(self, ids: Tensor) -> Tensor:
        return torch.stack([self._labels[id_] for id_ in ids.tolist()]).to(ids.device)
