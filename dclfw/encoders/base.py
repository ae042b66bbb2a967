"""Any timm model as an encoder."""

import copy
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import timm
import torch
from timm.layers import to_2tuple
from timm.models import adapt_input_conv
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import UserError, did_you_mean
from dclfw.core.attention import Attention
from dclfw.core.blueprint import freeze
from dclfw.core.component import Component
from dclfw.core.modes import in_eval_mode
from dclfw.core.pixel_values import Values
from dclfw.core.types import Encoding, View
from dclfw.encoders.attention import last_attention
from dclfw.encoders.drop_path import drop_nothing, use_global_drop_path
from dclfw.encoders.fpn import FPN
from dclfw.encoders.input_note import InputNote
from dclfw.encoders.sizes import Sizes, resized, stride_of

# Transformers accept other input sizes only when asked to, and each family has its own word for it.
_ANY_SIZE_OPTIONS: tuple[dict[str, bool], ...] = ({"dynamic_img_size": True}, {"strict_img_size": False}, {})


class Encoder(Component, nn.Module):
    """A timm CNN or transformer that gives one feature map per stride.

    Args:
        name: A timm model, such as "resnet50" or "vit_small_patch16_224".
        pretrained: Whether to start from timm's weights for it.
        stride: Stop at the stage with this stride. Later stages are neither run nor trained.
        mean: The channel means that inputs from 0 to 1 are standardized by. By default, the timm model's.
        std: The channel deviations that inputs are standardized by. By default, the timm model's.
        options: More arguments for ``timm.create_model``, such as ``drop_path_rate``.
        pyramid: A feature pyramid on top of the maps.
        zero_init_last: Whether the scale of each block's last BatchNorm starts at 0, as in timm. If not, it starts at
            1, as in torchvision.
    """

    memory_format: ClassVar[torch.memory_format] = torch.channels_last
    mean: Tensor
    std: Tensor
    strides: tuple[int, ...]
    channels: tuple[int, ...]
    _indices: list[int]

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
        self.name = name
        self.options = dict(options or {})
        self.pretrained: bool | None = pretrained
        """Whether the encoder began with trained weights, or None if that is not known."""
        self.values: Values | None = None
        """How the numbers of the scientific images that the encoder was trained on became pixels from 0 to 1."""
        self._patch = 0
        self.head: Any = None
        """What turns the backbone's map into the encoder's only one, after :meth:`add_head`."""
        self.model: Any = self.create_model(pretrained)
        if not zero_init_last and not pretrained:
            _undo_zero_init(self.model)
        self.model.to(memory_format=self.memory_format)
        defaults = self._defaults()
        if note := InputNote.read(defaults.get("description")):
            self.values = note.values
            defaults = {**defaults, "mean": note.mean, "std": note.std}
        self.architecture: str | None = defaults["architecture"]
        self.input_size: tuple[int, int] = to_2tuple(self.options.get("img_size", defaults["input_size"][1:]))
        self.any_size = not defaults.get("fixed_input_size")
        self.in_channels: int = self.options.get("in_chans", defaults["input_size"][0])
        self.register_buffer("mean", self._per_channel("mean", mean, defaults["mean"]))
        self.register_buffer("std", self._per_channel("std", std, defaults["std"]))
        if not (self.std > 0).all():
            raise UserError(f"The encoder's std must be positive, not {std}.")
        self._has_class_token = getattr(self.model, "cls_token", None) is not None
        self._has_final_norm = True
        self._sizes = Sizes(self.input_size)
        self._find_levels(stride)
        self._patch = self._patch_size()
        self._sizes = Sizes.by_trial(self._takes, self.input_size, self.all_strides, self._least_trial_side())
        use_global_drop_path(self.model)
        self.pyramid = pyramid
        if pyramid is not None:
            pyramid.build(self.channels)

    @property
    def sizes(self) -> Sizes:
        """The sizes of images that the encoder takes. ``any_size`` is about the network when its library builds it."""
        return self._sizes

    def create_model(self, pretrained: bool) -> nn.Module:
        """Return the timm model, without its classifier."""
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
        """Encode a view. It may hold the images of several views that share a pass, with the first one's number."""
        if view.mask is not None:
            raise UserError(f"{type(self).__name__} cannot hide patches. Use MaskedViT, or a view without a mask.")
        maps, token = self.run_backbone(self.standardize(view.images))
        pooled = maps[-1].mean(dim=(2, 3)) if token is None else token
        if self.pyramid is None:
            return Encoding(view, maps, pooled)
        return Encoding(view, maps, pooled, self.pyramid(maps))

    def encode(self, views: Sequence[View], index: int) -> Encoding:
        """Encode one of a batch's views. An encoder that also needs the other views overrides this."""
        return self(views[index])

    def treats_images_apart(self) -> bool:
        """Tell whether an image's encoding depends on no other image or view, so that views can share one pass."""
        reads_other_views = type(self).encode is not Encoder.encode
        has_batch_norm = any(isinstance(layer, _BatchNorm) for layer in self.modules())
        return not reads_other_views and not has_batch_norm

    def as_teacher(self) -> Self:
        """Return a copy that gets no gradient and drops no paths or features."""
        teacher = copy.deepcopy(self).requires_grad_(False)
        drop_nothing(teacher)
        return teacher

    def take_channels(self, channels: int) -> None:
        """Follow images that are gray or multispectral, unless ``in_chans`` was given. Trained weights carry over."""
        if channels in (3, self.in_channels) or "in_chans" in self.options:
            return
        names = self.model.pretrained_cfg.get("first_conv") or ()
        if isinstance(names, str):
            names = [names]
        self._widen([self.model.get_submodule(name) for name in names], channels)
        self.options["in_chans"] = channels

    def _widen(self, first_layers: Iterable[Any], channels: int) -> None:
        """Make the first convolutions, and the standardization before them, take so many channels."""
        for conv in first_layers:
            weight = adapt_input_conv(channels, conv.weight.detach()).contiguous(memory_format=self.memory_format)
            conv.weight = nn.Parameter(weight, conv.weight.requires_grad)
            conv.in_channels = channels
        self.in_channels = channels
        self.mean = self.mean.mean().expand(channels, 1, 1).clone()
        self.std = self.std.mean().expand(channels, 1, 1).clone()

    def add_head(self, head: nn.Module, dim: int) -> None:
        """Give one map from now on: what ``head`` makes of the map nearest to stride 16, with ``dim`` channels."""
        level = self.level_near(16)
        self._indices = [self._indices[level]]
        self.strides = (self.strides[level],)
        self.channels = (dim,)
        self.pyramid = None
        self.head = head

    def train_levels(self, levels: Collection[int]) -> None:
        """Learn which maps the terms read. A timm model ignores this, as its last map depends on all others."""

    def spec_arguments(self) -> dict[str, Any]:
        arguments = self.arguments()
        if self.in_channels == 3 or "in_chans" not in self.options:
            return arguments
        options = arguments.get("options") or {}
        return {**arguments, "options": {**options, "in_chans": self.in_channels}}

    def level_near(self, stride: int) -> int:
        """Return the index of the map whose stride is nearest to ``stride``."""
        return min(range(len(self.strides)), key=lambda level: abs(self.strides[level] - stride))

    def native_size(self) -> tuple[int, int] | None:
        """Return the only (height, width) that the network may take when it is called by itself, if there is one."""
        return None if self.any_size else self.input_size

    def parameters_beyond(self, stride: int) -> list[str]:
        """Return the names of the network's parameters that no map up to ``stride`` depends on."""
        twin = copy.deepcopy(self).requires_grad_(True)
        used = twin._parameters_of(range(self.level_near(stride) + 1))
        return [name for name, parameter in twin.model.named_parameters() if parameter not in used]

    def size_for(self, size: Sequence[int]) -> tuple[int, int]:
        """Return the (height, width) at which images of ``size`` are probed.

        A ViT with patches of 14 pixels, say, gets as many patches as ``size`` has cells of 16, the nearest power of
        two. A size that is whole patches stays as it is. A network that takes only some sizes gets the nearest.
        """
        if self._patch and any(side % self._patch for side in size):
            cell = 2 ** round(math.log2(self._patch))
            size = [self._patch * max(1, round(side / cell)) for side in size]
        return self.sizes.nearest(size)

    def feature_map(self, images: Tensor, stride: int = 16) -> Tensor:
        """Return the map (N, D, h, w) whose stride is nearest to ``stride``, of images (N, C, H, W) from 0 to 1."""
        images = resized(images, self.size_for(images.shape[2:]))
        maps, _ = self.run_backbone(self.standardize(images))
        return maps[self.level_near(stride)]

    @torch.no_grad()
    def attention(self, view: View) -> Attention:
        """Return a ViT's attention in its last block, from one more pass over the view, in eval mode and unmasked."""
        images = resized(view.images, self.size_for(view.images.shape[2:]))
        with in_eval_mode(self):
            return last_attention(lambda: self.run_backbone(self.standardize(images))[0][-1], self.name)

    def standardize(self, images: Tensor) -> Tensor:
        """Return images (N, C, H, W) from 0 to 1 as the model takes them."""
        if images.shape[1] != self.in_channels:
            raise UserError(
                f"The images have {images.shape[1]} channel(s), but the encoder takes {self.in_channels}. "
                f"In a recipe, set --model.encoder.options.in_chans {images.shape[1]}."
            )
        if self._patch:
            images = resized(images, self._in_whole_patches(images.shape[2:]))
        return ((images - self.mean) / self.std).contiguous(memory_format=self.memory_format)

    def _in_whole_patches(self, size: Sequence[int]) -> Sequence[int]:
        """Return the nearest size without a remainder, which would be dropped and put every patch's box off."""
        return [self._patch * max(1, round(side / self._patch)) for side in size] if self._patch else size

    def _defaults(self) -> Mapping[str, Any]:
        """Return the model's ``architecture``, ``input_size``, ``mean`` and ``std``, as timm's configs hold them."""
        return self.model.pretrained_cfg

    def _patch_size(self) -> int:
        """Return the side of the patches that images are resized to a whole number of, or 0 if they are left alone."""
        if len(self.strides) != 1 or self.options.get("dynamic_img_pad"):
            return 0
        is_power_of_two = self.strides[0].bit_count() <= 1
        return 0 if is_power_of_two else self.strides[0]

    def _least_trial_side(self) -> int:
        """Return a side that is quick to try, and not too small for the network."""
        return 3 * self.all_strides[-1]

    @torch.no_grad()
    def _takes(self, height: int, width: int) -> bool:
        """Tell whether the network runs on images of this size."""
        with self._trial(self._in_whole_patches((height, width))) as images:
            try:
                self._intermediates(images, self._indices)
            except Exception:  # each network has its own way to refuse a size
                return False
        return True

    def _device(self) -> torch.device:
        return next((parameter.device for parameter in self.model.parameters()), torch.device("cpu"))

    @contextmanager
    def _trial(self, size: Sequence[int] | None = None) -> Iterator[Tensor]:
        """Give an image for a pass that changes no statistics."""
        self.model.eval()
        try:
            yield torch.zeros(1, self.in_channels, *(size or self.input_size), device=self._device())
        finally:
            self.model.train(self.training)

    def run_backbone(self, images: Tensor) -> tuple[tuple[Tensor, ...], Tensor | None]:
        """Return the maps of standardized images, from fine to coarse, and the class token (N, D) if there is one."""
        try:
            maps = self._intermediates(images, self._indices)
        except (AssertionError, RuntimeError, ValueError) as error:
            self.sizes.blame(self.name, images, error)
            raise
        if self.head is not None:
            return (self.head(maps[0] if isinstance(maps[0], Tensor) else maps[0][0]),), None
        if isinstance(maps[-1], Tensor):
            return tuple(maps), None
        _, prefix_tokens = maps[-1]
        return tuple(patches for patches, _ in maps), prefix_tokens[:, 0]

    def _intermediates(self, images: Tensor, indices: list[int] | None) -> list[Any]:
        """Return the outputs of these stages, or of all. Each is a map, or a map and the tokens before its patches."""
        if not hasattr(self.model, "forward_intermediates"):  # only some of timm's families have it
            return [self._last_map(images)]
        options = {"indices": indices, "stop_early": indices is not None, "intermediates_only": True}
        options["norm"] = self._has_final_norm
        if self._has_class_token:
            try:
                return self.model.forward_intermediates(images, output_fmt="NCHW", return_prefix_tokens=True, **options)
            except TypeError:
                self._has_class_token = False  # this family keeps its token to itself
        return self.model.forward_intermediates(images, output_fmt="NCHW", **options)

    def _last_map(self, images: Tensor) -> Tensor:
        maps = self.model.forward_features(images)
        if maps.dim() != 4:
            raise UserError(f"timm's {self.name} gives no feature map, so it cannot be a dense encoder.")
        if getattr(self.model, "output_fmt", "") == "NHWC":
            return maps.permute(0, 3, 1, 2)
        return maps

    def _find_levels(self, stride: int | None) -> None:
        """Run the model to learn its strides and widths, and to freeze what the last map does not depend on."""
        with torch.no_grad(), self._trial() as images:
            try:
                outputs = self._intermediates(images, None)
            except AssertionError:  # how Hiera says that it has no norm for its maps
                self._has_final_norm = False
                outputs = self._intermediates(images, None)
        stages = [maps if isinstance(maps, Tensor) else maps[0] for maps in outputs]
        last_at_stride = {stride_of(self.input_size[0], maps.shape[2]): index for index, maps in enumerate(stages)}
        if stride is not None and stride not in last_at_stride:
            raise UserError(f"{self.name} has no stage of stride {stride}. Its strides are {sorted(last_at_stride)}.")
        largest = max(last_at_stride) if stride is None else stride
        self.all_strides = tuple(sorted(last_at_stride))
        self.strides = tuple(kept for kept in self.all_strides if kept <= largest)
        self._indices = [last_at_stride[kept] for kept in self.strides]
        self.channels = tuple(stages[index].shape[1] for index in self._indices)
        self.freeze_unused([-1])

    def freeze_unused(self, levels: Collection[int]) -> None:
        """Freeze the parameters that none of these maps depends on, because DDP refuses those that get no gradient."""
        used = self._parameters_of(levels)
        for parameter in self.model.parameters():
            if parameter not in used:
                freeze(parameter)

    def _parameters_of(self, levels: Collection[int]) -> set[Tensor]:
        """Return the parameters that are not frozen, and that one of these maps depends on."""
        with torch.enable_grad(), self._trial() as images:
            maps, _ = self.run_backbone(images)
        return _parameters_behind([maps[level] for level in levels])

    def _per_channel(self, name: str, given: Sequence[float] | None, default: Sequence[float]) -> Tensor:
        """Return the ``given`` or else the ``default`` statistic, with one value (C, 1, 1) for each input channel."""
        values = torch.tensor(default if given is None else given, dtype=torch.float32)
        if len(values) == 3 and self.in_channels != 3:  # values for RGB, from timm or from a recipe
            values = values.mean()[None]
        if len(values) not in (1, self.in_channels):
            raise UserError(f"The encoder's {name} has {len(values)} values for {self.in_channels} channel(s).")
        return values.expand(self.in_channels).reshape(-1, 1, 1).clone()


def _undo_zero_init(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.any():
            nn.init.ones_(layer.weight)


def _parameters_behind(outputs: Iterable[Tensor]) -> set[Tensor]:
    """Return the parameters that ``outputs`` were computed from, by walking their autograd graph."""
    parameters = set()
    seen = set()
    pending = [output.grad_fn for output in outputs]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):  # torch has no public class for the nodes of leaves
            parameters.add(node.variable)
        pending.extend(parent for parent, _ in node.next_functions)
    return parameters


def _nearest_model(name: str) -> str:
    """Return a sentence that names the nearest timm model, or else says where all are listed."""
    hint = did_you_mean(name, timm.list_models())
    return hint if hint.startswith("Did") else "See timm.list_models()."
