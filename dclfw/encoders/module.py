"""Any ``nn.Module`` as an encoder."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import UserError, log
from dclfw.core import blueprint
from dclfw.encoders.base import Encoder
from dclfw.encoders.calibration import is_fresh
from dclfw.encoders.fpn import FPN

_TRIAL_SIZES = (224, 256, 128, 96, 64, 32, 48, 112, 192, 384, 512, 518)
_MOST_EXTRA_TOKENS = 16  # class and register tokens

Place = tuple[Any, ...]
"""The keys and indices that lead to a tensor. Unlike a count of the outputs, they stay valid in training mode."""


class _Output(NamedTuple):
    """Where a feature map is among a network's outputs, and how to read it."""

    place: Place
    token_stride: int
    """The side of a token's patch, or 0 for a map."""
    channels_last: bool


class ModuleEncoder(Encoder):
    """Your own network as an encoder. A model wraps a plain ``nn.Module`` in one by itself.

    A trial pass finds the widths and strides. The network may return a map (N, D, H, W), tokens (N, L, D) with any
    class or register tokens first, or a list or dict of these. If it returns neither, as a classifier does, the maps
    are taken from its direct children. The network is trained in place.

    Args:
        module: The network.
        stride: Use only the maps up to this stride. Later layers are not trained.
        mean: The channel means that inputs from 0 to 1 are standardized by. By default, ImageNet's.
        std: The channel deviations that inputs are standardized by. By default, ImageNet's.
        size: The side of the trial pass's images. By default the usual sizes are tried, starting with 224.
        channels: The images' channels. By default, as many as the network's first convolution takes.
        pyramid: A feature pyramid on top of the maps.
        pretrained: Whether the network's weights are trained. By default, its BatchNorm statistics tell.
    """

    memory_format = torch.contiguous_format  # a network's own view() may depend on it
    _remedy = "If it takes other images, wrap it as dclfw.ModuleEncoder(network, size=..., channels=...)."

    def __init__(
        self,
        module: nn.Module,
        stride: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        size: int | None = None,
        channels: int | None = None,
        pyramid: FPN | None = None,
        pretrained: bool | None = None,
    ) -> None:
        # The parent's constructor runs the trial pass through `_defaults`, so what that pass needs is set first.
        self._sides = (size,) if size else self._trial_sizes()
        self._trial_channels = channels or _input_channels(module)
        thaw(module)
        self._outputs: list[_Output] = []
        self._from_children = False
        super().__init__(type(module).__name__, stride=stride, mean=mean, std=std, pyramid=pyramid)
        self.any_size = 0 < self.sizes.multiple <= 2 * self.all_strides[-1]
        self.pretrained = _has_seen_images(module) if pretrained is None else pretrained
        self._is_rebuildable = self._check_rebuildable()

    def create_model(self, pretrained: bool) -> nn.Module:
        return self.arguments()["module"]

    def spec_arguments(self) -> dict[str, Any]:
        return {**self.arguments(), "module": self.model if self._is_rebuildable else None}

    def standardize(self, images: Tensor) -> Tensor:
        if images.shape[1] == 1 and self.in_channels == 3:
            images = images.expand(-1, 3, -1, -1)
        return super().standardize(images)

    def take_channels(self, channels: int) -> None:
        is_gray_for_rgb = channels == 1 and self.in_channels == 3
        if channels != self.in_channels and not is_gray_for_rgb:
            raise UserError(
                f"The images have {channels} channel(s), but the {self.name} takes {self.in_channels}. Change the "
                f"network's first layer, or give the datamodule channels={self.in_channels}."
            )

    def train_levels(self, levels: Collection[int]) -> None:
        # In a network with branches, a finer map may have layers of its own.
        thaw(self.model)
        self.freeze_unused(levels)

    def _trial_sizes(self) -> Sequence[int]:
        """Return the sides of the images to try the network on, in order, until it takes one."""
        return _TRIAL_SIZES

    def _least_trial_side(self) -> int:
        return self.input_size[0]  # nothing is known of smaller ones

    def _check_rebuildable(self) -> bool:
        """Tell whether the network's blueprint gives the same network again, and warn if not."""
        for layer in self.model.modules():
            blueprint.trust(type(layer))
        try:
            same = self._is_like(blueprint.from_blueprint(blueprint.blueprint_of(self.model)))
        except UserError:
            same = False
        if not same:
            log.warning("A checkpoint cannot describe this %s. To load it, pass the network as arch=.", self.name)
        return same

    def _patch_size(self) -> int:
        return self._outputs[self._indices[-1]].token_stride

    def _defaults(self) -> Mapping[str, Any]:
        """Run the trial pass, which also records where the maps are, and return the inputs that the network takes."""
        timm_config = getattr(self.model, "pretrained_cfg", {})  # a timm model knows its statistics
        size = self._find_outputs()
        return {
            "mean": timm_config.get("mean", IMAGENET_DEFAULT_MEAN),
            "std": timm_config.get("std", IMAGENET_DEFAULT_STD),
            "input_size": (self._trial_channels, size, size),
            "architecture": timm_config.get("architecture"),
            "description": timm_config.get("description"),
        }

    def _find_outputs(self) -> int:
        """Find the maps among the network's outputs, or else its children's. Return the first size that it takes."""
        failures = []
        for size in self._sides:
            try:
                for from_children in (False, True):
                    self._from_children = from_children
                    self._outputs = self._outputs_at(size)
                    if self._outputs:
                        return size
                failures.append("neither it nor any of its children returns a map (N, D, H, W) or tokens (N, L, D)")
            except Exception as error:
                failures.append(f"{type(error).__name__}: {error}")
        raise UserError(
            f"The {self.name} cannot be an encoder. On images of {self._trial_channels} x {self._sides[0]} x "
            f"{self._sides[0]}: {failures[0].rstrip('.')}. {self._remedy}"
        )

    @torch.no_grad()
    def _outputs_at(self, size: int) -> list[_Output]:
        """Return the outputs that can be read as maps, in a pass on one square image."""
        images = torch.zeros(1, self._trial_channels, size, size, device=self._device())
        tensors = self._tensors(self.model.eval(), images)
        outputs = [_output(place, tensor, size) for place, tensor in tensors.items()]
        return [output for output in outputs if output is not None]

    def _tensors(self, model: nn.Module, images: Tensor) -> dict[Place, Tensor]:
        """Run ``model``, and return the tensors that it gives, or that its children give."""
        if not self._from_children:
            return flat(model(images))
        calls: dict[tuple[str, int], Any] = {}
        counts: Counter[str] = Counter()  # a child may be called several times

        def keep(name: str, child: nn.Module, inputs: Any, output: Any) -> None:
            calls[name, counts[name]] = output
            counts[name] += 1

        hooks = [child.register_forward_hook(partial(keep, name)) for name, child in model.named_children()]
        try:
            model(images)
        finally:
            for hook in hooks:
                hook.remove()
        return flat(calls)

    def _intermediates(self, images: Tensor, indices: list[int] | None) -> list[Any]:
        tensors = self._tensors(self.model, images)
        outputs = self._outputs if indices is None else [self._outputs[index] for index in indices]
        if any(output.place not in tensors for output in outputs):
            raise UserError(
                f"The {self.name} returns its maps in another form when it trains. Wrap it in a module that returns "
                "the same form in both modes."
            )
        return [_as_map(tensors[output.place], output, images.shape[2:]) for output in outputs]

    def _is_like(self, model: nn.Module) -> bool:
        """Tell whether ``model`` computes what the network does."""
        with torch.no_grad(), self._trial() as images:
            images += torch.linspace(-1, 1, images.numel(), device=images.device).view_as(images)
            try:
                given = self._tensors(model.eval(), images)
                expected = self._tensors(self.model, images)
                return all(torch.allclose(given[key], expected[key], atol=1e-5, equal_nan=True) for key in expected)
            except Exception:
                return False


def as_encoder(network: nn.Module) -> Encoder:
    """Return an encoder as it is, take the encoder of a dclfw model or backbone, and wrap any other network."""
    if isinstance(network, Encoder):
        return network
    # Those classes are in higher layers, so they cannot be imported here.
    is_dclfws = any(cls.__module__.startswith("dclfw.") for cls in type(network).__mro__)
    inner = dict(network.named_children()).get("encoder")
    if is_dclfws and isinstance(inner, Encoder):
        return inner
    return ModuleEncoder(network)


def thaw(network: nn.Module) -> None:
    """Let the parameters that dclfw has frozen train again. Those that the user has frozen stay frozen."""
    for parameter in network.parameters():
        blueprint.unfreeze(parameter)


def flat(value: Any, place: Place = ()) -> dict[Place, Tensor]:
    """Return the tensors in nested lists and dicts by their places."""
    if isinstance(value, Tensor):
        return {place: value}
    tensors: dict[Place, Tensor] = {}
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            tensors |= flat(item, (*place, key))
    return tensors


def _input_channels(network: nn.Module) -> int:
    """Return how many channels the network's first convolution takes, or 3 if it has none."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            return layer.in_channels
    return 3


def _has_seen_images(network: nn.Module) -> bool | None:
    """Tell whether any BatchNorm layer has statistics. Without such layers, that cannot be known."""
    norms = [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]
    if not norms:
        return None
    return not all(is_fresh(layer) for layer in norms)


def _output(place: Place, tensor: Tensor, size: int) -> _Output | None:
    """Say how to read ``tensor``, which came from one square image, as a map. Return None if it is not one."""
    if not tensor.is_floating_point() or tensor.shape[:1] != (1,):
        return None
    if tensor.dim() == 4:  # the two equal sides are the map's
        _, first, second, third = tensor.shape
        if first == second and second != third:
            return _Output(place, token_stride=0, channels_last=True)
        if second == third and second > 1:
            return _Output(place, token_stride=0, channels_last=False)
    if tensor.dim() == 3:
        tokens = tensor.shape[1]
        for side in range(math.isqrt(tokens), 1, -1):
            if size % side == 0 and tokens - side**2 <= _MOST_EXTRA_TOKENS:
                return _Output(place, token_stride=size // side, channels_last=False)
    return None


def _as_map(tensor: Tensor, output: _Output, size: Sequence[int]) -> Tensor:
    """Return a network's output for images of this (height, width) as a map (N, D, h, w)."""
    if not output.token_stride:
        return tensor.permute(0, 3, 1, 2) if output.channels_last else tensor
    rows, cols = (side // output.token_stride for side in size)
    if not 0 <= tensor.shape[1] - rows * cols <= _MOST_EXTRA_TOKENS:
        raise UserError(
            f"The network gave {tensor.shape[1]} tokens for an image of {size[0]} x {size[1]}, which is no grid of "
            f"{output.token_stride}-pixel patches. Use views whose sides are multiples of {output.token_stride}."
        )
    return tensor[:, -rows * cols :].mT.unflatten(2, (rows, cols))
