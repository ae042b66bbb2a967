"""Choosing the device. Every command does so by ``--trainer.accelerator``, through the functions here."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dclfw.base.errors import UserError, check_choice

CONVOLUTIONS = torch.backends.cudnn.conv  # type: ignore[attr-defined]
FULL_PRECISION = "ieee"


def accelerator_for(accelerator: str) -> str:
    """Return the accelerator to give Lightning for the one that the user asked for."""
    if accelerator == "auto" and torch.backends.mps.is_available():
        return "cpu"  # Apple's GPUs lack the float64 that the diagnostics use
    return accelerator


def uses_cuda(accelerator: object) -> bool:
    """Tell whether an accelerator stands for an NVIDIA GPU on this machine."""
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def device_of(accelerator: str = "auto") -> torch.device:
    """Return the device for work that is done without a trainer. "auto" is the GPU if there is one."""
    check_choice("--trainer.accelerator", accelerator, ("auto", "cpu", "gpu", "cuda"))
    if uses_cuda(accelerator):
        return torch.device("cuda")
    if accelerator in ("gpu", "cuda"):
        raise UserError(f"--trainer.accelerator is {accelerator}, but PyTorch finds no NVIDIA GPU. Use cpu or auto.")
    return torch.device("cpu")


def has_bfloat16(device_type: str) -> bool:
    """Tell whether the device has instructions for bfloat16. Without them, it is many times slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def full_precision() -> Iterator[None]:
    """Within the block a GPU convolves in float32, as a CPU does. By default it uses TF32, which keeps three digits."""
    before = CONVOLUTIONS.fp32_precision
    CONVOLUTIONS.fp32_precision = FULL_PRECISION
    try:
        yield
    finally:
        CONVOLUTIONS.fp32_precision = before
