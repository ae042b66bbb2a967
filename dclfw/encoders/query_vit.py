"""ViTs that encode query tokens together with each global view. The queries come from the views after those."""

from collections.abc import Sequence

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core import geometry
from dclfw.core.types import GLOBAL_VIEWS, Encoding, Patches, View
from dclfw.encoders.masked_vit import MaskedViT


class CropQueryViT(MaskedViT):
    """ADCLR: each query is a small crop, shrunk to one patch. It has no position, and sees no other query."""

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        crops = views[GLOBAL_VIEWS:]
        if not crops or any(crop.images.shape[2:] != (self.strides[-1],) * 2 for crop in crops):
            raise UserError(f"CropQueryViT needs two views, and then query views of size {self.strides[-1]}.")
        strip = torch.cat([crop.images for crop in crops], dim=3)  # one row of patches, one for each query
        queries = self.embed(strip)[:, 0]
        encoding, features = self.with_queries(views[index], queries)
        boxes = geometry.ordered(torch.stack([crop.boxes for crop in crops], dim=1))
        return _with_patches(encoding, features, boxes, None)


class PositionQueryViT(MaskedViT):
    """PQCL: each query is the position of one patch of a third view, with no pixels. Positions are fixed sinusoids."""

    def create_model(self, pretrained: bool) -> nn.Module:
        model = super().create_model(pretrained)
        if isinstance(model, VisionTransformer) and model.pos_embed is not None:
            rows, cols = model.patch_embed.grid_size
            cells = torch.cartesian_prod(torch.arange(rows), torch.arange(cols)).flip(1).float()
            table = model.pos_embed.requires_grad_(False).zero_()
            table[0, -len(cells) :] = sinusoids(cells, model.embed_dim)
        return model

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        if len(views) != GLOBAL_VIEWS + 1:
            raise UserError(f"PositionQueryViT needs two views and one query view, not {len(views)} views.")
        view = views[index]
        query = views[GLOBAL_VIEWS]
        if index >= GLOBAL_VIEWS:
            return self(view)
        grid = (query.images.shape[2] // self.strides[-1], query.images.shape[3] // self.strides[-1])
        boxes = geometry.cell_boxes(query.boxes, grid)
        queries = self.mask_token + sinusoids(self.positions(boxes, view), self.channels[-1])
        encoding, features = self.with_queries(view, queries, see_each_other=True)
        return _with_patches(encoding, features, boxes, grid)

    def positions(self, boxes: Tensor, view: View) -> Tensor:
        """Return the top left corners (N, Q, 2) of source ``boxes`` as ``view`` shows them, in its patches."""
        inside = geometry.ordered(view.locate(boxes))
        rows, cols = self.model.patch_embed.grid_size
        return torch.stack([inside[..., 0] * cols, inside[..., 1] * rows], dim=-1)


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    """Return [sin u w, cos u w, sin v w, cos v w] for positions (..., 2) as (u, v), with w_k = 10000^(-4 k / dim)."""
    angles = positions[..., None] * 10000 ** (-4 * torch.arange(dim // 4, device=positions.device) / dim)
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def _with_patches(encoding: Encoding, features: Tensor, boxes: Tensor, grid: tuple[int, int] | None) -> Encoding:
    """Return the encoding with the queries' outputs as its patches ``queries``."""
    valid = torch.ones(boxes.shape[:2], dtype=torch.bool, device=boxes.device)
    return encoding._replace(queries=Patches(features, boxes, valid, grid, encoding.view))
