"""The pool that a term's anchors are paired with across images."""

import torch
from torch import Tensor, nn

from dclfw.base import distributed
from dclfw.core import rows
from dclfw.core.types import Origin, Patches
from dclfw.strategies.size import check_pool_fits

_EMPTY = -1  # in place of an image's number
_PER_IMAGE = 64  # patches at most, so that the memory spans many images on any grid


class Memory(nn.Module):
    """The latest ``size`` target patches from all devices, newest first, and empty at the start."""

    features: Tensor
    projections: Tensor
    boxes: Tensor
    images: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def build(self, width: int, dim: int) -> None:
        """Create the places for patches with backbone features of ``width`` and projections of ``dim``."""
        check_pool_fits("A term's memory", self.size, width + dim, torch.device("cpu"))
        self.register_buffer("features", torch.zeros(self.size, width))
        self.register_buffer("projections", torch.zeros(self.size, dim))
        self.register_buffer("boxes", torch.zeros(self.size, 4))
        self.register_buffer("images", torch.full((self.size,), _EMPTY))

    def pools(self, patches: Patches, projected: Patches) -> tuple[Patches, Patches]:
        """Return the global batch followed by the memory: with backbone features, and with projections.

        Both arguments are this rank's batch as a row. The other ranks' projections keep their gradient.
        """
        assert patches.origin is not None
        assert projected.origin is not None
        places = patches.origin.places + distributed.rank() * patches.valid.numel()
        pool = rows.joined([rows.of_all_ranks(patches.detach()), self._as_row()])
        projections = torch.cat([distributed.gather_rows(projected.features[0]), self.projections])
        return (
            pool._replace(origin=Origin(patches.by_image, places)),
            pool._replace(features=projections[None], origin=Origin(projected.by_image, places)),
        )

    @torch.no_grad()
    def push(self, patches: Patches, projected: Patches) -> None:
        """Add some patches of each image of the global batch, given this rank's patches and their projections."""
        count, per_image = patches.valid.shape
        # The same cells on every rank.
        cells = torch.randperm(per_image, device=patches.valid.device)[:_PER_IMAGE].expand(count, -1)
        new = rows.of_all_ranks(rows.as_row(patches, cells))
        assert new.images is not None
        additions = {
            "features": new.features[0],
            "projections": distributed.gather_rows(rows.as_row(projected, cells).features[0]),
            "boxes": new.boxes[0],
            "images": new.images.masked_fill(~new.valid, _EMPTY)[0],
        }
        for name, added in additions.items():
            old = self.get_buffer(name)
            setattr(self, name, torch.cat([added.to(old.dtype), old])[: self.size].clone())

    def _as_row(self) -> Patches:
        return Patches(self.features[None], self.boxes[None], (self.images != _EMPTY)[None], images=self.images[None])
