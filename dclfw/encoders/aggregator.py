"""SelfPatch's ViT, which pools patches by attention in place of a class token (Yun et al., 2022)."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.core.types import Encoding, View
from dclfw.encoders.base import Encoder


class _ClassAttention(nn.Module):
    """A pre-norm block that updates only its queries. Each attends to itself and to its own set of tokens."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(dim)
        self.norm2 = nn.LayerNorm(dim)
        self.mlp = Mlp(dim, 4 * dim)
        self.q = nn.Linear(dim, dim)
        self.k = nn.Linear(dim, dim)
        self.v = nn.Linear(dim, dim)
        self.proj = nn.Linear(dim, dim)

    def forward(self, queries: Tensor, tokens: Tensor, bias: Tensor) -> Tensor:
        """Update ``queries`` (N, Q, D) from ``tokens`` (N, M, D). ``bias`` (N, Q, Q + M) is added to the logits."""
        both = self.norm1(torch.cat([queries, tokens], dim=1))
        q = self._by_head(self.q(both[:, : queries.shape[1]]))
        k = self._by_head(self.k(both))
        v = self._by_head(self.v(both))
        attended = F.scaled_dot_product_attention(q, k, v, bias[:, None].to(q.dtype))
        queries = queries + self.proj(attended.transpose(1, 2).flatten(2))
        return queries + self.mlp(self.norm2(queries))

    def _by_head(self, tokens: Tensor) -> Tensor:
        """Return (N, L, D) as (N, heads, L, D / heads)."""
        return tokens.unflatten(2, (self.heads, -1)).transpose(1, 2)


class Aggregator(nn.Module):
    """One learned token that goes through two class-attention blocks and a LayerNorm."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        if heads < 1 or dim % heads:
            raise UserError(f"The aggregator's {heads} heads must divide the encoder's width, {dim}.")
        self.token = nn.Parameter(nn.init.trunc_normal_(torch.empty(dim), std=0.02))
        self.blocks = nn.ModuleList(_ClassAttention(dim, heads) for _ in range(2))
        self.norm = nn.LayerNorm(dim)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, sets: Tensor) -> Tensor:
        """Pool ``tokens`` (N, M, D) once for each row of ``sets`` (N, Q, M), which weights them: (N, Q, D)."""
        images, count = sets.shape[:2]
        itself = torch.eye(count, device=sets.device).expand(images, -1, -1)
        weights = torch.cat([itself, sets / sets.amax(dim=-1, keepdim=True).clamp(min=1e-12)], dim=-1)
        nonzero_weights = torch.where(weights > 0, weights, 1)  # the logarithm's gradient at 0 would be NaN
        bias = torch.where(weights > 0, nonzero_weights.log(), -torch.inf)
        queries = self.token.expand(images, count, -1)
        for block in self.blocks:
            queries = block(queries, tokens, bias)
        return self.norm(queries)


class AggregatingViT(Encoder):
    """A timm ViT without class token or final norm, and an aggregator that pools all of its patches, or a few.

    Args:
        heads: The aggregator's attention heads. By default, as many as the ViT has.
    """

    def __init__(
        self,
        name: str = "vit_small_patch16_224",
        heads: int | None = None,
        options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        bare = {"class_token": False, "global_pool": "", "final_norm": False}
        super().__init__(name=name, options={**bare, **(options or {})}, **kwargs)
        self.aggregator = Aggregator(self.channels[-1], heads or self.model.blocks[0].attn.num_heads)

    def forward(self, view: View) -> Encoding:
        encoding = super().forward(view)
        tokens = encoding.maps[-1].flatten(2).mT
        one_set_of_all = tokens.new_ones(len(tokens), 1, tokens.shape[1])
        pooled = self.aggregator(tokens, one_set_of_all)[:, 0]
        return encoding._replace(pooled=pooled, aggregator=self.aggregator)
