"""Making the layers that were never trained hand their input on, so that no output depends on random weights."""

import re
from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import UserError
from dclfw.encoders.base import Encoder
from dclfw.encoders.module import flat

_SHORTCUT = re.compile("downsample|shortcut")  # the path of a residual block that is to stay open
_SIDE = 64  # the least at which a map of stride 32 has more than one cell

Layer = dict[str, nn.Parameter]
"""A module's own parameters, by their names in the network."""


def pass_through(network: nn.Module, untrained: Collection[str], encoder: Encoder) -> None:
    """Set the ``untrained`` parameters that a network's output depends on, so that they only copy their input.

    The last layer of a residual branch becomes 0, as at the start of any training, and the layers before it stay as
    they are. Every other layer repeats its input's channels. So all of them can still be trained.

    Args:
        network: It is changed in place.
        untrained: The names of parameters.
        encoder: An encoder of the same architecture, which tells what images the network takes.
    """
    pending = _layers_of(network, untrained)
    if not pending:
        return
    trial = _Trial(network, [parameter for layer in pending.values() for parameter in layer.values()], encoder)
    trial.run()
    while in_use := [name for name, layer in pending.items() if trial.depends_on(layer)]:
        name = in_use[-1]
        layer = pending.pop(name)
        module = network.get_submodule(name)
        if isinstance(module, _BatchNorm):
            module.reset_running_stats()
        for parameter in layer.values():
            nn.init.zeros_(parameter)
        if _SHORTCUT.search(name) or not (trial.run() and trial.depends_on(layer)):
            _make_copy(module, layer)
            trial.run()
    if not trial.run():
        raise UserError(
            f"The layers of {encoder.name} beyond stride {encoder.strides[-1]} were never trained, and cannot be set "
            f"to hand their input on. Train a new run with --model.encoder.stride {encoder.all_strides[-1]}, or use "
            "--format onnx or dclfw.load_backbone, which leave them out."
        )


def largest_parts(network: nn.Module, parameters: Collection[str], prefix: str = "") -> list[str]:
    """Return the names of the largest submodules that hold nothing but some of these ``parameters``."""
    parts = []
    for name, child in network.named_children():
        held = {key for key, _ in child.named_parameters(prefix + name)}
        if held and held.issubset(parameters):
            parts.append(prefix + name)
        else:
            parts += largest_parts(child, parameters, f"{prefix}{name}.")
    return parts


class _Trial:
    """Finds out from the gradients on one random image what a network's last output depends on."""

    def __init__(self, network: nn.Module, parameters: list[nn.Parameter], encoder: Encoder) -> None:
        self._network = network
        self._parameters = parameters
        size = encoder.native_size() or (_SIDE, _SIDE)
        images = torch.randn(1, encoder.in_channels, *size, generator=torch.Generator().manual_seed(0))
        self._images = images.to(parameters[0])
        self._in_use: set[Tensor] = set()

    def run(self) -> bool:
        """Look at the network as it is now, and tell whether its output is finite and depends on the image."""
        modes = {module: module.training for module in self._network.modules()}
        stand_ins = {
            name: parameter.detach().requires_grad_()
            for name, parameter in self._network.named_parameters()
            if any(parameter is own for own in self._parameters)
        }
        images = self._images.clone().requires_grad_()
        with torch.enable_grad():
            outputs = flat(torch.func.functional_call(self._network.eval(), stand_ins, (images,)))
            output = [tensor for tensor in outputs.values() if tensor.requires_grad][-1]
            # A plain sum would not do: that of a LayerNorm's output is constant.
            weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
            to_image, *gradients = torch.autograd.grad(
                output, [images, *stand_ins.values()], weights, materialize_grads=True
            )
        for module, training in modes.items():
            module.training = training
        used = [name for name, gradient in zip(stand_ins, gradients, strict=True) if gradient.any()]
        self._in_use = set(map(self._network.get_parameter, used))
        return bool(output.isfinite().all() and to_image.any())

    def depends_on(self, layer: Layer) -> bool:
        """Tell whether the output depended on a layer in the latest run."""
        return not self._in_use.isdisjoint(layer.values())


def _layers_of(network: nn.Module, parameters: Collection[str]) -> dict[str, Layer]:
    """Return the named parameters in the network's order, by the names of their modules."""
    layers: dict[str, Layer] = {}
    for name, parameter in network.named_parameters():
        if name in parameters:
            layers.setdefault(name.rpartition(".")[0], {})[name] = parameter
    return layers


@torch.no_grad()
def _make_copy(module: nn.Module, layer: Layer) -> None:
    """Make a layer whose parameters are all 0 repeat the channels of its input."""
    for name, parameter in layer.items():
        if name.endswith("weight") and isinstance(module, nn.Conv2d | nn.Linear):
            outputs = torch.arange(len(parameter))
            within_group = outputs % (len(parameter) // getattr(module, "groups", 1))
            parameter[outputs, within_group % parameter.shape[1]] = _center_of(parameter.shape[2:]).to(parameter)
        elif not name.endswith("bias"):  # a norm's or a layer's scale
            parameter.fill_(1)


def _center_of(kernel: torch.Size) -> Tensor:
    """Return the kernel that takes the middle pixel, or the mean of the middle pixels if a side is even."""
    weights = torch.zeros(kernel)
    weights[tuple(slice((side - 1) // 2, side // 2 + 1) for side in kernel)] = 1
    return weights / weights.sum()
