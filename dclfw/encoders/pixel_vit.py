"""The one-layer transformer of the synthetic study."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError, check_range
from dclfw.encoders.base import Encoder

_BIAS_SCALE = 10  # lets the bias grow to a useful size at the learning rate that suits the other weights


class PixelViT(Encoder):
    """A one-layer ViT with a token per pixel, for the synthetic set.

    Attention's value and output projections start as the identity, so that attending to a pixel means averaging with
    it. From timm's own initialization, training often settles on distant pixels or collapses.

    Args:
        locality: Whether positions enter as a learned bias on attention, by row and column distance, in place of
            absolute position embeddings. It starts at zero, so the untrained network knows nothing of locality.
        size: The images' side.
        width: The number of channels.
        heads: The number of attention heads.
        options: More arguments for timm's ``VisionTransformer``, such as ``in_chans``.
    """

    def __init__(
        self,
        locality: bool = True,
        size: int = 14,
        width: int = 24,
        heads: int = 2,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        for name, value in {"size": size, "width": width, "heads": heads}.items():
            check_range(f"PixelViT's {name}", value, 1)
        if width % heads:
            raise UserError(f"PixelViT's width {width} must be a multiple of its {heads} heads.")
        shape = {"img_size": size, "patch_size": 1, "depth": 1, "embed_dim": width, "num_heads": heads, "mlp_ratio": 2}
        tokens = {"class_token": False, "global_pool": "", "pos_embed": "none" if locality else "learn"}
        super().__init__("vit_tiny_patch16_224", mean=mean, std=std, options={**shape, **tokens, **(options or {})})

    def create_model(self, pretrained: bool) -> nn.Module:
        model: Any = super().create_model(pretrained)
        attention = model.blocks[0].attn
        width = model.embed_dim
        with torch.no_grad():
            attention.qkv.weight[2 * width :] = torch.eye(width)  # the values' part
            attention.proj.weight[:] = torch.eye(width)
        model.distance_bias = None
        if self.options["pos_embed"] == "none":
            # Flat, because vectors get no weight decay.
            model.distance_bias = nn.Parameter(torch.zeros(attention.num_heads * self.options["img_size"] ** 2))
            attention.fused_attn = False  # slower on a CPU when the bias needs a gradient
        return model

    def _intermediates(self, images: Tensor, indices: list[int] | None) -> list[Any]:
        tokens = self.model.forward_features(images, attn_mask=self._attention_bias(images))
        return [tokens.mT.unflatten(2, images.shape[2:])]

    def _attention_bias(self, images: Tensor) -> Tensor | None:
        """Return the learned bias (1, heads, pixels, pixels) between each two pixels, if the model has one."""
        if self.model.distance_bias is None:
            return None
        height, width = images.shape[2:]
        size = self.options["img_size"]
        row_distances = _distances(height, images.device).clamp(max=size - 1)
        col_distances = _distances(width, images.device).clamp(max=size - 1)
        table = _BIAS_SCALE * self.model.distance_bias.view(-1, size, size)
        bias = table[:, row_distances][..., col_distances]  # (heads, row, other row, column, other column)
        return bias.transpose(2, 3).reshape(1, -1, height * width, height * width)


def _distances(length: int, device: torch.device) -> Tensor:
    index = torch.arange(length, device=device)
    return (index[:, None] - index).abs()
