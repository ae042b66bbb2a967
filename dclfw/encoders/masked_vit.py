"""A ViT that can be shown a view with some patches hidden."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.types import Encoding, View
from dclfw.encoders.base import Encoder


class MaskedViT(Encoder):
    """A timm ViT in which one learned vector stands for the patches that a view's mask hides (iBOT).

    Args:
        antialias: Whether the position table is antialiased when it is resized for a training view. Probes and exports
            always do so, as timm does.
    """

    def __init__(self, name: str = "vit_small_patch16_224", antialias: bool = True, **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.antialias = antialias
        if not isinstance(self.model, VisionTransformer) or self.model.cls_token is None:
            raise UserError(f"{type(self).__name__} needs a plain ViT with a class token, which {name} is not.")
        self.mask_token = nn.Parameter(torch.zeros(self.channels[-1]))

    def forward(self, view: View) -> Encoding:
        return self.with_queries(view)[0]

    def with_queries(
        self, view: View, queries: Tensor | None = None, see_each_other: bool = False
    ) -> tuple[Encoding, Tensor]:
        """Encode ``view`` with ``queries`` (N, Q, D) appended. They see the image's tokens, which do not see them."""
        patches = self.embed(view.images)
        grid = patches.shape[1:3]
        mask = patches.new_zeros(patches.shape[:3], dtype=torch.bool) if view.mask is None else view.mask
        if mask.shape[1:] != grid:
            raise UserError(
                f"The view's mask is {tuple(mask.shape[1:])}, but it has {tuple(grid)} patches. Set its `patch`."
            )
        tokens = self._with_positions(torch.where(mask[..., None], self.mask_token.to(patches.dtype), patches))
        own, allowed = tokens.shape[1], None
        if queries is not None:
            tokens = torch.cat([tokens, queries.to(tokens.dtype)], dim=1)
            index = torch.arange(tokens.shape[1], device=tokens.device)
            among_queries = index[:, None] >= own if see_each_other else index[:, None] == index
            allowed = torch.where((index < own) | among_queries, 0.0, -torch.inf).to(tokens.dtype)
        tokens = self.model.norm_pre(tokens)
        for block in self.model.blocks:
            tokens = block(tokens, attn_mask=allowed)
        tokens = self.model.norm(tokens)
        maps = tokens[:, self.model.num_prefix_tokens : own].mT.unflatten(2, grid)
        return Encoding(view, (maps,), tokens[:, 0]), tokens[:, own:]

    def _with_positions(self, patches: Tensor) -> Tensor:
        model = self.model
        if self.antialias or model.pos_embed is None:
            return model._pos_embed(patches)
        prefix, size = 0 if model.no_embed_class else model.num_prefix_tokens, model.patch_embed.grid_size
        table = resample_abs_pos_embed(model.pos_embed, patches.shape[1:3], size, prefix, antialias=False)
        own = [token.expand(len(patches), -1, -1) for token in (model.cls_token, model.reg_token) if token is not None]
        tokens = torch.cat([*own, patches.flatten(1, 2)], dim=1)
        return model.pos_drop(tokens + F.pad(table, (0, 0, model.num_prefix_tokens - prefix, 0)))

    def embed(self, images: Tensor) -> Tensor:
        """(N, C, H, W) from 0 to 1, to patch embeddings (N, rows, cols, D) without positions."""
        if any(side % self.strides[-1] for side in images.shape[2:]):
            raise UserError(f"A view of {tuple(images.shape[2:])} is not whole patches of {self.strides[-1]} pixels.")
        return self.model.patch_embed(self.standardize(images))
