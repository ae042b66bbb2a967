"""How cuDNN chooses its algorithms, and in what precision it convolves."""

import torch
from lightning import Callback, LightningModule, Trainer

_CONVOLUTIONS = torch.backends.cudnn.conv  # type: ignore[attr-defined]


class GpuArithmetic(Callback):
    """Lets cuDNN time its algorithms and use TF32 in training, unless the trainer is ``deterministic``.

    Validation never uses TF32, so that diagnostics are in full precision. Matrix products keep torch's setting, which
    is full precision unless the program changes it. Both flags are put back afterwards.

    Args:
        benchmark: The trainer's argument of that name. If it is given, it decides whether algorithms are timed.
    """

    def __init__(self, benchmark: bool | None = None) -> None:
        self._benchmark, self._is_exact = benchmark, False
        self._before = torch.backends.cudnn.benchmark, _CONVOLUTIONS.fp32_precision

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._is_exact = torch.are_deterministic_algorithms_enabled()
        torch.backends.cudnn.benchmark = not self._is_exact if self._benchmark is None else self._benchmark

    def on_train_batch_start(self, *args: object, **kwargs: object) -> None:
        _CONVOLUTIONS.fp32_precision = "ieee" if self._is_exact else self._before[1]

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        _CONVOLUTIONS.fp32_precision = "ieee"

    def teardown(self, *args: object, **kwargs: object) -> None:
        torch.backends.cudnn.benchmark, _CONVOLUTIONS.fp32_precision = self._before

    on_exception = teardown
