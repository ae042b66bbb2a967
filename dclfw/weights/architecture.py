"""Telling a backbone's architecture from the names and shapes of its weights."""

from typing import Any

import timm

from dclfw.base.errors import UserError
from dclfw.weights.renaming import trained_size
from dclfw.weights.spec import encoder_spec
from dclfw.weights.stored import State

# By the number of blocks in each stage, and the shape of the first block's second convolution if it is a bottleneck.
_RESNETS: dict[tuple[tuple[int, ...], tuple[int, ...] | None], str] = {
    ((2, 2, 2, 2), None): "resnet18",
    ((3, 4, 6, 3), None): "resnet34",
    ((3, 4, 6, 3), (64, 64)): "resnet50",
    ((3, 4, 23, 3), (64, 64)): "resnet101",
    ((3, 8, 36, 3), (64, 64)): "resnet152",
    ((3, 4, 6, 3), (128, 128)): "wide_resnet50_2",
    ((3, 4, 23, 3), (128, 128)): "wide_resnet101_2",
    ((3, 4, 6, 3), (128, 4)): "resnext50_32x4d",
    ((3, 4, 23, 3), (256, 8)): "resnext101_32x8d",
}
_VIT_SIZES = {192: "tiny", 384: "small", 768: "base", 1024: "large", 1536: "giant"}


def infer_spec(backbone: State, origin: str) -> dict[str, Any]:
    """Return the encoder spec of a standard ResNet or ViT."""
    name, options = resnet_name(backbone) or _vit(backbone), {}
    if name is not None and name.endswith("dinov2"):
        options = {"options": {"img_size": trained_size(backbone)}}
    if name is None or not timm.is_model(name):
        raise UserError(
            f"Cannot tell the architecture of {origin}: its tensors, such as {next(iter(backbone), 'none')}, are not "
            "those of a whole standard ResNet or ViT. Give its timm name, as in --arch convnext_tiny."
        )
    return encoder_spec(name, **options)


def resnet_name(backbone: State) -> str | None:
    """Return the name of the standard ResNet that has these tensors, if there is one."""
    depths = tuple(
        len({key.split(".")[1] for key in backbone if key.startswith(f"layer{stage}.")}) for stage in (1, 2, 3, 4)
    )
    middle = backbone.get("layer1.0.conv2.weight") if any(".conv3." in key for key in backbone) else None
    return _RESNETS.get((depths, None if middle is None else tuple(middle.shape[:2])))


def _vit(backbone: State) -> str | None:
    if (size := trained_size(backbone)) is None:
        return None
    width, _, patch, _ = backbone["patch_embed.proj.weight"].shape
    if patch == 14 and "blocks.0.ls1.gamma" in backbone:
        return f"vit_{_VIT_SIZES.get(width)}_patch14{'_reg4' * ('reg_token' in backbone)}_dinov2"
    return f"vit_{_VIT_SIZES.get(width)}_patch{patch}_{size}"
