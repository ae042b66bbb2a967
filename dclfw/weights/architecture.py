"""Telling a backbone's architecture from the names and shapes of its weights."""

import timm

from dclfw.base.errors import UserError
from dclfw.weights.renaming import trained_size
from dclfw.weights.spec import WITHOUT_ARCH, Spec, encoder_spec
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


def infer_spec(backbone: State, origin: str) -> Spec:
    """Return the encoder spec of a standard ResNet or ViT."""
    name = resnet_name(backbone) or _vit_name(backbone)
    if name is None or not timm.is_model(name):
        raise UserError(
            f"Cannot tell the architecture of {origin}: its tensors, such as {next(iter(backbone), 'none')}, are not "
            f"those of a whole standard ResNet or ViT. Give its timm name, as in --arch convnext_tiny. {WITHOUT_ARCH}"
        )
    if name.endswith("dinov2"):  # DINOv2's names leave out the size of the images
        return encoder_spec(name, options={"img_size": trained_size(backbone)})
    return encoder_spec(name)


def resnet_name(backbone: State) -> str | None:
    """Return the name of the standard ResNet that has these tensors, if there is one."""
    depths = tuple(_blocks_in(backbone, stage) for stage in (1, 2, 3, 4))
    has_bottlenecks = any(".conv3." in key for key in backbone)
    middle = backbone.get("layer1.0.conv2.weight")
    if has_bottlenecks and middle is not None:
        return _RESNETS.get((depths, tuple(middle.shape[:2])))
    return _RESNETS.get((depths, None))


def _blocks_in(backbone: State, stage: int) -> int:
    return len({key.split(".")[1] for key in backbone if key.startswith(f"layer{stage}.")})


def _vit_name(backbone: State) -> str | None:
    """Return the name that timm would have for a ViT of these shapes, or None if the tensors are not a ViT's."""
    image_size = trained_size(backbone)
    if image_size is None:
        return None
    width, _, patch, _ = backbone["patch_embed.proj.weight"].shape
    if width not in _VIT_SIZES:
        return None
    family = f"vit_{_VIT_SIZES[width]}_patch{patch}"
    is_dinov2 = patch == 14 and "blocks.0.ls1.gamma" in backbone
    if not is_dinov2:
        return f"{family}_{image_size}"
    return f"{family}_reg4_dinov2" if "reg_token" in backbone else f"{family}_dinov2"
