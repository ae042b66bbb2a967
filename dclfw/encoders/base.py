"""Any timm model as an encoder."""

import copy
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import timm
import torch
import torch.nn.functional as F
from timm.layers import to_2tuple
from timm.models import adapt_input_conv
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import UserError, did_you_mean
from dclfw.core.blueprint import freeze
from dclfw.core.component import Component
from dclfw.core.pixel_values import Values
from dclfw.core.types import Encoding, View
from dclfw.encoders.drop_path import GlobalDropPath, use_global_drop_path
from dclfw.encoders.fpn import FPN

# Transformers accept other input sizes only when asked to, and each family has its own word for it.
_ANY_SIZE_OPTIONS: tuple[dict[str, bool], ...] = ({"dynamic_img_size": True}, {"strict_img_size": False}, {})


class Encoder(Component, nn.Module):
    """A timm CNN or transformer that gives one feature map per stride.

    Args:
        name: A timm model, such as "resnet50" or "vit_small_patch16_224".
        pretrained: Whether to start from timm's weights for it.
        stride: Stop at the stage with this stride. Later stages are neither run nor trained.
        mean: The channel means that inputs from 0 to 1 are standardized by. By default, those of the timm model.
        std: The channel deviations, likewise.
        options: More arguments for ``timm.create_model``, such as ``drop_path_rate``.
        pyramid: A feature pyramid on top of the maps.
        zero_init_last: Whether BatchNorm scales that timm starts at 0, the last of each block, stay so. If not, they
            start at 1, as in torchvision.
    """

    memory_format: ClassVar[torch.memory_format] = torch.channels_last
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str = "resnet18",
        pretrained: bool = False,
        stride: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        options: dict[str, Any] | None = None,
        pyramid: FPN | None = None,
        zero_init_last: bool = True,
    ) -> None:
        super().__init__()
        self.name, self.options = name, dict(options or {})
        self.pretrained: bool | None = pretrained
        """Whether it began with trained weights, or None if that is not known."""
        self.values: Values | None = None
        """How the numbers of the scientific images that it was trained on became pixels from 0 to 1."""
        self._patch = 0
        self.model: Any = self.create_model(pretrained)
        for layer in () if zero_init_last or pretrained else self.model.modules():
            if isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.any():
                nn.init.ones_(layer.weight)
        self.model.to(memory_format=self.memory_format)
        defaults = self._defaults()
        self.architecture: str | None = defaults["architecture"]
        self.input_size: tuple[int, int] = to_2tuple(self.options.get("img_size", defaults["input_size"][1:]))
        self.any_size = not defaults.get("fixed_input_size")
        self.in_channels: int = self.options.get("in_chans", defaults["input_size"][0])
        self.register_buffer("mean", self._per_channel("mean", mean, defaults["mean"]))
        self.register_buffer("std", self._per_channel("std", std, defaults["std"]))
        if not (self.std > 0).all():
            raise UserError(f"The encoder's std must be positive, not {std}.")
        self._has_class_token = getattr(self.model, "cls_token", None) is not None
        self._find_levels(stride)
        self._patch = self._patch_size()
        use_global_drop_path(self.model)
        self.pyramid = pyramid
        if pyramid is not None:
            pyramid.build(self.channels)

    def create_model(self, pretrained: bool) -> nn.Module:
        """The timm model, without its classifier."""
        if ":" not in self.name and not timm.is_model(self.name):
            raise UserError(f"timm has no model '{self.name}'. {_nearest_model(self.name)}")
        for any_size in _ANY_SIZE_OPTIONS:
            try:
                return timm.create_model(self.name, pretrained, **{"num_classes": 0, **any_size, **self.options})
            except TypeError as error:
                if not any_size:
                    raise UserError(f"timm's {self.name} does not take the options {self.options}: {error}") from error
            except Exception as error:
                weights = " with pretrained weights" if pretrained else ""
                raise UserError(f"timm could not create {self.name}{weights}: {error}") from error
        raise AssertionError("unreachable")

    def forward(self, view: View) -> Encoding:
        if view.mask is not None:
            raise UserError(f"{type(self).__name__} cannot hide patches. Use MaskedViT, or a view without a mask.")
        maps, token = self._run(self.standardize(view.images))
        pooled = maps[-1].mean(dim=(2, 3)) if token is None else token
        return Encoding(view, maps, pooled, () if self.pyramid is None else self.pyramid(maps))

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        """One of a batch's views. An encoder that also needs the others overrides this."""
        return self(views[index])

    def treats_images_apart(self) -> bool:
        """Whether an image's encoding depends on no other image or view, so that views can share one pass."""
        own_encode = type(self).encode is not Encoder.encode
        return not (own_encode or any(isinstance(layer, _BatchNorm) for layer in self.modules()))

    def as_teacher(self) -> Self:
        """A copy that gets no gradient and drops no paths."""
        teacher = copy.deepcopy(self).requires_grad_(False)
        for layer in teacher.modules():
            if isinstance(layer, GlobalDropPath):
                layer.drop_prob = 0.0
        return teacher

    def take_channels(self, channels: int) -> None:
        """Follow images that are gray or multispectral, unless ``in_chans`` was given. Trained weights carry over."""
        if channels in (3, self.in_channels) or "in_chans" in self.options:
            return
        names = self.model.pretrained_cfg.get("first_conv") or ()
        self._widen(map(self.model.get_submodule, [names] if isinstance(names, str) else names), channels)
        self.options["in_chans"] = channels

    def _widen(self, first_layers: Iterable[Any], channels: int) -> None:
        for conv in first_layers:
            weight = adapt_input_conv(channels, conv.weight.detach()).contiguous(memory_format=self.memory_format)
            conv.weight, conv.in_channels = nn.Parameter(weight, conv.weight.requires_grad), channels
        self.in_channels = channels
        self.mean, self.std = (values.mean().expand(channels, 1, 1).clone() for values in (self.mean, self.std))

    def train_levels(self, levels: Collection[int]) -> None:
        """Learn which maps the terms read. A timm model's last map depends on all the others, so it changes nothing."""

    def spec_arguments(self) -> dict[str, Any]:
        arguments = self.arguments()
        if self.in_channels == 3 or "in_chans" not in self.options:
            return arguments
        return {**arguments, "options": {**(arguments.get("options") or {}), "in_chans": self.in_channels}}

    def level_near(self, stride: int) -> int:
        """Return the index of the map whose stride is nearest to ``stride``."""
        return min(range(len(self.strides)), key=lambda level: abs(self.strides[level] - stride))

    def size_for(self, size: Sequence[int]) -> tuple[int, int]:
        """Return the (height, width) at which images of ``size`` are probed.

        If that is not whole patches of 14 pixels, say, it is the size that has as many patches as it has cells of 16.
        """
        if not self._patch or not any(side % self._patch for side in size):
            return size[0], size[1]
        cell = 2 ** round(math.log2(self._patch))
        return self._patch * max(1, round(size[0] / cell)), self._patch * max(1, round(size[1] / cell))

    def feature_map(self, images: Tensor, stride: int = 16) -> Tensor:
        """Return the map (N, D, h, w) whose stride is nearest to ``stride``, of images (N, C, H, W) from 0 to 1."""
        return self._run(self.standardize(_resized(images, self.size_for(images.shape[2:]))))[0][
            self.level_near(stride)
        ]

    def standardize(self, images: Tensor) -> Tensor:
        if images.shape[1] != self.in_channels:
            raise UserError(
                f"The images have {images.shape[1]} channel(s), but the encoder takes {self.in_channels}. "
                f"Set --model.encoder.options.in_chans {images.shape[1]}."
            )
        if self._patch:  # a remainder of pixels would be dropped, and every patch's box would be off
            images = _resized(images, [self._patch * max(1, round(side / self._patch)) for side in images.shape[2:]])
        return ((images - self.mean) / self.std).contiguous(memory_format=self.memory_format)

    def _defaults(self) -> Mapping[str, Any]:
        """Return the model's ``architecture``, ``input_size``, ``mean`` and ``std``, as timm's configs hold them."""
        return self.model.pretrained_cfg

    def _patch_size(self) -> int:
        """Return the side of the patches that images are resized to a whole number of, or 0 if they are left alone."""
        is_odd = len(self.strides) == 1 and self.strides[0].bit_count() > 1
        return self.strides[0] if is_odd and not self.options.get("dynamic_img_pad") else 0

    def _device(self) -> torch.device:
        return next((parameter.device for parameter in self.model.parameters()), torch.device("cpu"))

    @contextmanager
    def _trial(self) -> Iterator[Tensor]:
        """Give an image for a pass that changes no statistics."""
        self.model.eval()
        try:
            yield torch.zeros(1, self.in_channels, *self.input_size, device=self._device())
        finally:
            self.model.train(self.training)

    def _run(self, images: Tensor) -> tuple[tuple[Tensor, ...], Tensor | None]:
        try:
            maps = self._intermediates(images, self._indices)
        except AssertionError as error:  # how timm refuses an input size
            size = f"{images.shape[2]} x {images.shape[3]}"
            raise UserError(f"{self.name} cannot take images of {size}: {error} Change their size.") from error
        if isinstance(maps[-1], Tensor):
            return tuple(maps), None
        return tuple(patches for patches, _ in maps), maps[-1][1][:, 0]

    def _intermediates(self, images: Tensor, indices: list[int] | None) -> list[Any]:
        if not hasattr(self.model, "forward_intermediates"):
            last = self.model.forward_features(images)
            if last.dim() != 4:
                raise UserError(f"timm's {self.name} gives no feature map, so it cannot be a dense encoder.")
            return [last.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", "") == "NHWC" else last]
        tokens = {"return_prefix_tokens": True} if self._has_class_token else {}
        arguments = {"indices": indices, "norm": True, "stop_early": indices is not None, "intermediates_only": True}
        try:
            return self.model.forward_intermediates(images, output_fmt="NCHW", **arguments, **tokens)
        except TypeError:
            if not tokens:
                raise
            self._has_class_token = False  # this family keeps its token to itself
            return self._intermediates(images, indices)

    def _find_levels(self, stride: int | None) -> None:
        """Run the model to learn its strides and widths, and to freeze what the last map does not depend on."""
        with torch.no_grad(), self._trial() as images:
            stages = [maps if isinstance(maps, Tensor) else maps[0] for maps in self._intermediates(images, None)]
        last_at_stride = {_stride(self.input_size[0], maps.shape[2]): index for index, maps in enumerate(stages)}
        if stride is not None and stride not in last_at_stride:
            raise UserError(f"{self.name} has no stage of stride {stride}. Its strides are {sorted(last_at_stride)}.")
        self.strides = tuple(found for found in sorted(last_at_stride) if stride is None or found <= stride)
        self._indices = [last_at_stride[found] for found in self.strides]
        self.channels = tuple(stages[index].shape[1] for index in self._indices)
        self.freeze_unused([-1])

    def freeze_unused(self, levels: Collection[int]) -> None:
        """Freeze the parameters that none of these maps depends on, because DDP refuses those that get no gradient."""
        with torch.enable_grad(), self._trial() as images:
            maps = self._run(images)[0]
        used = set().union(*(_leaves(maps[level]) for level in levels))
        for parameter in self.model.parameters():
            if id(parameter) not in used:
                freeze(parameter)

    def _per_channel(self, name: str, given: Sequence[float] | None, default: Sequence[float]) -> Tensor:
        values = torch.tensor(default if given is None else given, dtype=torch.float32)
        if len(values) == 3 != self.in_channels:  # RGB's, from timm or from a recipe
            values = values.mean()[None]
        if len(values) not in (1, self.in_channels):
            raise UserError(f"The encoder's {name} has {len(values)} values for {self.in_channels} channel(s).")
        return values.expand(self.in_channels).reshape(-1, 1, 1).clone()


def _resized(images: Tensor, size: Sequence[int]) -> Tensor:
    same = tuple(images.shape[2:]) == tuple(size)
    return images if same else F.interpolate(images, tuple(size), mode="bicubic", antialias=True)


def _stride(pixels: int, cells: int) -> int:
    """A power of two where one fits: a CNN rounds its maps' sizes, so 176 pixels give 6 cells at stride 32."""
    power = 2 ** round(math.log2(pixels / cells))
    return power if abs(pixels / power - cells) < 1 and pixels % cells else round(pixels / cells)


def _leaves(output: Tensor) -> set[int]:
    """The ids of the parameters that ``output`` was computed from."""
    found, seen, pending = set(), set(), [output.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                found.add(id(node.variable))
            pending.extend(parent for parent, _ in node.next_functions)
    return found


def _nearest_model(name: str) -> str:
    hint = did_you_mean(name, timm.list_models())
    return hint if hint.startswith("Did") else "See timm.list_models()."
