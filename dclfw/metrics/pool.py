"""Metrics that need the patches of many images at once."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from dclfw.base import distributed
from dclfw.base.errors import UserError, check_range


def as_patches(features: Tensor) -> Tensor:
    """Return features (N, D, H, W) or (N, M, D) as (N, M, D)."""
    if features.dim() not in (3, 4):
        raise UserError(f"Patch features must be (N, D, H, W) or (N, M, D), not {tuple(features.shape)}.")
    return features.flatten(2).mT if features.dim() == 4 else features


def gather_by_id(ids: list[Tensor], *columns: list[Tensor]) -> list[tuple[Tensor, ...]]:
    """Return all ranks' rows on the CPU, one per id and in the ids' order, however they were dealt out or repeated."""
    rows = []
    for id_, *cells in zip(ids, *columns, strict=True):
        rows.append((int(id_), tuple(cell.cpu() for cell in cells)))
    by_id = dict(distributed.gather_lists(rows))
    return [by_id[id_] for id_ in sorted(by_id)]


class PatchPool(Metric):
    """Keeps the patch features of the images with the lowest ids, so the pool is the same on any number of ranks.

    Args:
        max_patches: The most patches in the pool. It holds whole images, and at least two.
    """

    full_state_update = False
    ids: list[Tensor]
    features: list[Tensor]

    def __init__(self, max_patches: int = 16384, **kwargs: Any) -> None:
        # torchmetrics' own gathering aborts when one rank has seen nothing.
        super().__init__(sync_on_compute=False, **kwargs)
        check_range("max_patches", max_patches, 1)
        self.max_patches = max_patches
        self.add_state("ids", [], dist_reduce_fx=None)
        self.add_state("features", [], dist_reduce_fx=None)
        self._seen = 0

    def update(self, features: Tensor, ids: Tensor | None = None) -> None:
        """Add one view of each image, as (N, D, H, W) or (N, M, D). An id that comes again counts once."""
        if ids is None:
            ids = (self._seen + torch.arange(len(features))) * distributed.world_size() + distributed.rank()
        self._seen += len(features)
        rows = {int(id_): row for id_, row in zip(self.ids, self.features, strict=True)}
        patches = as_patches(features.detach()).float()
        rows |= {id_: row.clone() for id_, row in zip(ids.tolist(), patches, strict=True) if id_ >= 0}
        order = sorted(rows)
        self.features = self._within_limit([rows[id_] for id_ in order])
        self.ids = [torch.tensor(id_) for id_ in order[: len(self.features)]]

    def reset(self) -> None:
        super().reset()
        self._seen = 0

    def pool(self) -> list[Tensor]:
        """Return the features (M, D) of each image in the pool, from all ranks."""
        images = self._within_limit([features for (features,) in gather_by_id(self.ids, self.features)])
        return [features.to(self.device) for features in images]

    def _within_limit(self, images: list[Tensor]) -> list[Tensor]:
        """Return as many of the first images as fit into the pool."""
        totals = torch.tensor([len(features) for features in images]).cumsum(0)
        return images[: max(2, int((totals <= self.max_patches).sum()))]
