"""torchvision's Faster and Mask R-CNN around an encoder."""

import math
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from lightning_utilities import apply_to_collection
from timm.layers import to_2tuple
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead, FastRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from dclfw.base.errors import UserError
from dclfw.core.types import View
from dclfw.encoders.base import Encoder
from dclfw.evaluation.settings import PYRAMID_LEVELS, Detection

Norm = Callable[[int], nn.Module]
_STRIDES = (4, 8, 16, 32)
_RATIOS = (0.5, 1.0, 2.0)
_LEVEL_NAMES = [str(stride) for stride in _STRIDES]
_ADAPTIVE_SAMPLING = 0
# The sides of the grids that a region is pooled to.
_BOX_GRID = 7
_MASK_GRID = 14
_C4_GRID = 14


class Pyramid(nn.Module):
    """An FPN on strides 4 to 64. Where the encoder lacks a stride, as a ViT does, its nearest map is resized."""

    def __init__(self, encoder: Encoder, width: int, norm: Norm) -> None:
        super().__init__()
        self.encoder = encoder
        self.out_channels = width
        encoder.pyramid = None
        for name, parameter in encoder.named_parameters():
            if not name.startswith("model."):  # only pre-training used it, and DDP refuses one without a gradient
                parameter.requires_grad_(False)
        self._levels = [_level_nearest_by_ratio(encoder, stride) for stride in _STRIDES]
        channels = [encoder.channels[level] for level in self._levels]
        self.fpn = FeaturePyramidNetwork(channels, width, LastLevelMaxPool(), norm)

    def forward(self, centered: Tensor) -> dict[str, Tensor]:
        whole = centered.new_tensor([0, 0, 1, 1]).expand(len(centered), 4)
        maps = self.encoder(View(centered + self.encoder.mean, whole)).maps
        pyramid = {}
        for stride, level in zip(_STRIDES, self._levels, strict=True):
            features = maps[level]
            size = (centered.shape[2] // stride, centered.shape[3] // stride)
            if features.shape[2:] != size:
                features = F.interpolate(features, size, mode="area" if features.shape[2] > size[0] else "bilinear")
            pyramid[str(stride)] = features
        return self.fpn(pyramid)


class ResNetC4(nn.Module):
    """A ResNet up to stride 16. Its last stage serves as the box head."""

    std: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        model = encoder.model
        stages = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
        self.stages = nn.ModuleDict({name: getattr(model, name) for name in stages})
        self.out_channels = model.feature_info[3]["num_chs"]
        self.register_buffer("std", encoder.std)

    def forward(self, centered: Tensor) -> Tensor:
        maps = centered / self.std
        for stage in self.stages.values():
            maps = stage(maps)
        return maps


def build_detector(encoder: Encoder, options: Detection, classes: int, masks: bool) -> FasterRCNN:
    """Return a detector of the classes 1 to ``classes``, for images from 0 to 1."""
    if encoder.in_channels != 3 or max(encoder.strides) < _STRIDES[0]:
        raise UserError(
            f"Detection needs an encoder of RGB images with a stride of at least 4. This one takes "
            f"{encoder.in_channels} channel(s) and has the strides {list(encoder.strides)}."
        )
    norm: Norm = nn.BatchNorm2d if options.batch_norm else _group_norm
    make_parts = _c4_parts if options.neck == "c4" else _fpn_parts
    parts = make_parts(encoder, options, norm)
    predictor = _box_predictor(parts.pop("head_width"), classes)
    if masks:
        parts |= _mask_parts(options, classes, norm)
    architecture = MaskRCNN if masks else FasterRCNN
    detector = architecture(
        **parts,
        box_predictor=predictor,
        min_size=tuple(options.train_sizes),
        max_size=options.max_size,
        # Only centered here, so that batches are padded with the mean color.
        image_mean=encoder.mean.flatten().tolist(),
        image_std=[1.0] * 3,
        size_divisible=math.lcm(32, *_patch_size(encoder)),
        rpn_pre_nms_top_n_train=options.train_proposals[0],
        rpn_post_nms_top_n_train=options.train_proposals[1],
        rpn_pre_nms_top_n_test=options.test_proposals[0],
        rpn_post_nms_top_n_test=options.test_proposals[1],
        box_batch_size_per_image=options.regions,
    )
    # torchvision gives anchors and boxes the type of these outputs, and half precision cannot hold a pixel's place.
    for part in (detector.backbone, detector.rpn.head, predictor, detector.roi_heads.mask_predictor):
        if part is not None:
            part.register_forward_hook(lambda _, inputs, output: apply_to_collection(output, Tensor, Tensor.float))
    return detector


def _box_predictor(width: int, classes: int) -> FastRCNNPredictor:
    """Return the last layers of the box head, initialized as in detectron2."""
    predictor = FastRCNNPredictor(width, classes + 1)
    for layer, std in ((predictor.cls_score, 0.01), (predictor.bbox_pred, 0.001)):
        nn.init.normal_(layer.weight, std=std)
        nn.init.zeros_(layer.bias)
    return predictor


def _mask_parts(options: Detection, classes: int, norm: Norm) -> dict[str, Any]:
    predictor = MaskRCNNPredictor(options.width, options.width, classes + 1)
    nn.init.normal_(predictor.mask_fcn_logits.weight, std=0.001)
    return {
        "mask_roi_pool": MultiScaleRoIAlign(_LEVEL_NAMES, _MASK_GRID, _ADAPTIVE_SAMPLING),
        "mask_head": MaskRCNNHeads(options.width, [options.width] * options.head_convs, 1, norm),
        "mask_predictor": predictor,
    }


def _fpn_parts(encoder: Encoder, options: Detection, norm: Norm) -> dict[str, Any]:
    width = options.width
    pooled_shape = (width, _BOX_GRID, _BOX_GRID)
    return {
        "backbone": Pyramid(encoder, width, norm),
        "rpn_anchor_generator": AnchorGenerator([(size,) for size in options.anchor_sizes], [_RATIOS] * PYRAMID_LEVELS),
        "box_roi_pool": MultiScaleRoIAlign(_LEVEL_NAMES, _BOX_GRID, _ADAPTIVE_SAMPLING),
        "box_head": FastRCNNConvFCHead(pooled_shape, [width] * options.head_convs, [options.head_width], norm),
        "head_width": options.head_width,
    }


def _c4_parts(encoder: Encoder, options: Detection, norm: Norm) -> dict[str, Any]:
    model = encoder.model
    if not isinstance(encoder.model, ResNet) or model.feature_info[3]["reduction"] != 16:
        raise UserError(
            f"The C4 detector is built from a ResNet, and {encoder.name} is none. Use --detection.neck fpn."
        )
    model.requires_grad_()  # an encoder that stops at an earlier stage has frozen the later ones
    return {
        "backbone": ResNetC4(encoder),
        "rpn_anchor_generator": AnchorGenerator([tuple(options.anchor_sizes)], [_RATIOS]),
        "box_roi_pool": MultiScaleRoIAlign(["0"], _C4_GRID, _ADAPTIVE_SAMPLING),
        "box_head": nn.Sequential(model.layer4, norm(model.num_features), nn.AdaptiveAvgPool2d(1)),
        "head_width": model.num_features,
    }


def _level_nearest_by_ratio(encoder: Encoder, stride: int) -> int:
    """Return the index of the map that has to be resized by the smallest factor to have ``stride``."""
    return min(range(len(encoder.strides)), key=lambda level: abs(math.log(encoder.strides[level] / stride)))


def _patch_size(encoder: Encoder) -> tuple[int, ...]:
    """Return the size of a transformer's patches, of which an image must have a whole number. A CNN's is 1."""
    embedding = getattr(encoder.model, "patch_embed", None)  # timm's transformers have no common base class
    return to_2tuple(getattr(embedding, "patch_size", 1))


def _group_norm(channels: int) -> nn.Module:
    """Return a GroupNorm of up to 32 groups, each of at least 4 channels if there are so many."""
    return nn.GroupNorm(math.gcd(32, max(1, channels // 4), channels), channels)
