"""Tracing a network into an ONNX graph in which the images' size stays open."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def onnx_graph(network: nn.Module, example: Tensor, axes: dict[int, str], outputs: Sequence[str]) -> Any:
    """Return the ONNX program of a network whose input is ``images``. ``axes`` names the dimensions that may vary."""
    with _quietly(), _with_open_sizes(network):
        # torch.onnx would trace it with assertions on the sizes, and cannot express those on a rounded size.
        open_axes = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        with _NoPaddedWindows():
            traced = torch.export.export(network, (example,), dynamic_shapes=(open_axes,))
        return torch.onnx.export(
            traced,
            input_names=["images"],
            output_names=outputs,
            dynamic_shapes=(axes,),
            custom_translation_table={round: _round},
            verbose=False,
        )


class _NoPaddedWindows(TorchFunctionMode):
    """Ends the tracing of a network that pads its map to whole windows and folds them into the batch.

    With an open size, each such block makes the formulas of the sizes longer, until PyTorch takes hours over them.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.dim() and "Mod" in str(result.shape[0]):
            raise NotImplementedError("Its windows cannot be traced for images of any size.")
        return result


@contextmanager
def _with_open_sizes(network: nn.Module) -> Iterator[None]:
    """Replace the libraries' helpers that cannot be traced, or not with an open size, by equal ones that can."""
    with ExitStack() as stack:
        stack.enter_context(patch("timm.layers.padding.get_same_padding", same_padding))
        for source in {sys.modules.get(type(layer).__module__) for layer in network.modules()}:
            if hasattr(source, "torch_int"):  # transformers' cast to int, which would fix a size at the example's
                stack.enter_context(patch.object(source, "torch_int", torch.sym_int))
        for layer in network.modules():
            if vars(layer).get("fused_attn"):  # timm's; the exporter fails on it with a bias or with five dimensions
                stack.enter_context(patch.object(layer, "fused_attn", False))
        yield


def same_padding(side: int, kernel_size: int, stride: int, dilation: int) -> int:
    """Return timm's "same" padding in whole numbers. With its own formula, tracing the sizes takes far longer."""
    reach = (kernel_size - 1) * dilation
    padding = reach - (side - 1) % stride
    return padding if reach >= stride - 1 else max(padding, 0)


def _round(number: Any, digits: None = None) -> Any:
    """Translate Python's ``round`` of a size, which PyTorch's exporter lacks. Both take a half to the even number."""
    from onnxscript import INT64, opset18

    return opset18.Cast(opset18.Round(number), to=INT64.dtype)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back the exporter's warnings and logs, which are about its own workings."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
