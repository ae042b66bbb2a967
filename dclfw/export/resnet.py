"""torchvision's ResNet as the reference for formats that hold one."""

import torch
import torchvision
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.weights.stored import State, fill

_REMEDY = "Use --format timm or onnx."


def torchvision_resnet(architecture: str, state: State, library: str) -> nn.Module:
    """Return torchvision's network of this name, without its classifier, holding exactly ``state``."""
    if architecture not in torchvision.models.list_models(include=["resne*", "wide_resnet*"]):
        raise UserError(f"A {library} export takes a standard ResNet or ResNeXt, not {architecture}. {_REMEDY}")
    with torch.device("meta"):
        model = torchvision.models.get_model(architecture)
    model.fc = nn.Identity()
    for buffer in model.to_empty(device="cpu").buffers():
        buffer.zero_()  # a file may lack the counts of batches
    fill(model, state, f"This encoder is not {library}'s {architecture}", _REMEDY)
    return model.eval()


def stage_maps(model: nn.Module, images: Tensor, mean: list[float], std: list[float], count: int) -> list[Tensor]:
    """Return the first ``count`` maps, of strides 2, 4, 8, 16 and 32, of images that are yet to be standardized."""
    x = (images - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)
    maps: list[Tensor] = []
    for name, layer in model.named_children():
        if len(maps) == count or name == "avgpool":
            break
        x = layer(x)
        if name == "relu" or name.startswith("layer"):
            maps.append(x)
    return maps
