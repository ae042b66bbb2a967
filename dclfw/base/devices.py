"""Which number formats a device computes quickly."""

import torch


def has_bfloat16(device_type: str) -> bool:
    """Tell whether the device has instructions for bfloat16. Without them, it is many times slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
