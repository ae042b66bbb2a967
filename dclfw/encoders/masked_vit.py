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
            always antialias it, as timm does.
    """

    def __init__(self, name: str = "vit_small_patch16_224", antialias: bool = True, **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.antialias = antialias
        if not isinstance(self.model, VisionTransformer) or self.model.cls_token is None:
            raise UserError(f"{type(self).__name__} needs a plain ViT with a class token, which {name} is not.")
        self.mask_token = nn.Parameter(torch.zeros(self.channels[-1]))

    def forward(self, view: View) -> Encoding:
        encoding, _ = self.with_queries(view)
        return encoding

    def with_queries(
        self, view: View, queries: Tensor | None = None, see_each_other: bool = False
    ) -> tuple[Encoding, Tensor]:
        """Return the encoding of ``view``, and the outputs for ``queries`` (N, Q, D) that are appended to its tokens.

        The queries see the image's tokens, which do not see the queries.
        """
        patches = self._with_mask_token(self.embed(view.images), view.mask)
        tokens = self._with_positions(patches)
        image_tokens = tokens.shape[1]
        bias = None
        if queries is not None:
            tokens = torch.cat([tokens, queries.to(tokens.dtype)], dim=1)
            bias = _attention_bias(tokens, image_tokens, see_each_other)
        tokens = self.model.norm_pre(tokens)
        for block in self.model.blocks:
            tokens = block(tokens, attn_mask=bias)
        tokens = self.model.norm(tokens)
        maps = tokens[:, self.model.num_prefix_tokens : image_tokens].mT.unflatten(2, patches.shape[1:3])
        return Encoding(view, (maps,), tokens[:, 0]), tokens[:, image_tokens:]

    def _with_mask_token(self, patches: Tensor, mask: Tensor | None) -> Tensor:
        """Return patch embeddings (N, rows, cols, D) with the learned vector in place of the hidden ones."""
        if mask is None:  # the vector takes part even so, because DDP wants a gradient for every parameter
            mask = patches.new_zeros(patches.shape[:3], dtype=torch.bool)
        grid = tuple(patches.shape[1:3])
        if mask.shape[1:] != grid:
            raise UserError(f"The view's mask is {tuple(mask.shape[1:])}, but it has {grid} patches. Set its `patch`.")
        return torch.where(mask[..., None], self.mask_token.to(patches.dtype), patches)

    def _with_positions(self, patches: Tensor) -> Tensor:
        """Return the tokens (N, L, D) of patch embeddings: the class and register tokens first, and positions added."""
        model = self.model
        if self.antialias or model.pos_embed is None:
            return model._pos_embed(patches)
        prefix_rows = 0 if model.no_embed_class else model.num_prefix_tokens  # of the position table
        table = resample_abs_pos_embed(
            model.pos_embed, patches.shape[1:3], model.patch_embed.grid_size, prefix_rows, antialias=False
        )
        table = F.pad(table, (0, 0, model.num_prefix_tokens - prefix_rows, 0))
        prefix = [token for token in (model.cls_token, model.reg_token) if token is not None]
        prefix = [token.expand(len(patches), -1, -1) for token in prefix]
        tokens = torch.cat([*prefix, patches.flatten(1, 2)], dim=1)
        return model.pos_drop(tokens + table)

    def embed(self, images: Tensor) -> Tensor:
        """Return the patch embeddings (N, rows, cols, D) of images (N, C, H, W) from 0 to 1, without positions."""
        if any(side % self.strides[-1] for side in images.shape[2:]):
            raise UserError(f"A view of {tuple(images.shape[2:])} is not whole patches of {self.strides[-1]} pixels.")
        return self.model.patch_embed(self.standardize(images))


def _attention_bias(tokens: Tensor, image_tokens: int, see_each_other: bool) -> Tensor:
    """Return (L, L), 0 where token i may attend to token j and else -inf. The queries follow the image's tokens."""
    index = torch.arange(tokens.shape[1], device=tokens.device)
    is_query = index >= image_tokens
    sees_query = is_query[:, None] if see_each_other else index[:, None] == index
    return torch.where(~is_query | sees_query, 0.0, -torch.inf).to(tokens.dtype)
