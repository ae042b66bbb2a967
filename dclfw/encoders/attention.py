"""Reading the last block's attention out of any library's vision transformer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dclfw.base.errors import UserError
from dclfw.core.attention import Attention


class _Watcher(TorchFunctionMode):
    """Keeps the arguments of the latest self-attention. The fused kernel never forms the weights."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments: dict[str, Any] = {}

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.scaled_dot_product_attention:
            given = dict(zip(("query", "key", "value", "attn_mask"), args, strict=False)) | kwargs
            if given["query"].shape == given["key"].shape:  # unlike that of a head which pools the tokens
                self.arguments = given
        return function(*args, **kwargs)


def last_attention(last_map: Callable[[], Tensor], name: str) -> Attention:
    """Return the attention of the last block that ``last_map`` runs, which gives a network's map (N, D, h, w)."""
    with _Watcher() as watcher:
        count, _, rows, cols = last_map().shape
    given = watcher.arguments
    shape: Sequence[int] = given["query"].shape if given else ()
    if len(shape) != 4 or shape[0] != count or shape[2] < rows * cols:
        raise UserError(
            f"A strategy reads attention, but {name} ends in no block in which each patch attends to all others. Use a "
            "plain ViT, such as vit_small_patch16_224 or facebook/dinov2-small, or read the side that has one."
        )
    query, key, bias = given["query"].float(), given["key"].float(), given.get("attn_mask")
    logits = query @ key.mT * (given.get("scale") or query.shape[-1] ** -0.5)
    if bias is not None:
        logits = logits.masked_fill(~bias, -torch.inf) if bias.dtype == torch.bool else logits + bias
    first = query.shape[2] - rows * cols  # the class token and any registers come before the patches
    weights = logits.softmax(dim=-1)[..., first:]
    return Attention(weights[:, :, first:], weights[:, :, 0] if first else None, (rows, cols))
