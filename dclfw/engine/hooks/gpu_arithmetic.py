"""How cuDNN chooses its algorithms, and in what precision it convolves."""

import torch
from lightning import Callback, LightningModule, Trainer

from dclfw.base.devices import CONVOLUTIONS, FULL_PRECISION


class GpuArithmetic(Callback):
    """Lets cuDNN time its algorithms and use TF32 in training, unless the trainer is ``deterministic``.

    Validation never uses TF32, so that diagnostics are in full precision. Matrix products keep torch's setting, which
    is full precision unless the program changes it. Both flags are put back afterwards.

    Args:
        benchmark: The trainer's argument of that name. If it is given, it decides whether algorithms are timed.
    """

    def __init__(self, benchmark: bool | None = None) -> None:
        self._benchmark = benchmark
        self._is_deterministic = False
        self._benchmark_before = torch.backends.cudnn.benchmark
        self._precision_before = CONVOLUTIONS.fp32_precision

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._is_deterministic = torch.are_deterministic_algorithms_enabled()
        if self._benchmark is None:
            torch.backends.cudnn.benchmark = not self._is_deterministic
        else:
            torch.backends.cudnn.benchmark = self._benchmark

    def on_train_batch_start(self, *args: object, **kwargs: object) -> None:
        CONVOLUTIONS.fp32_precision = FULL_PRECISION if self._is_deterministic else self._precision_before

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        CONVOLUTIONS.fp32_precision = FULL_PRECISION

    def teardown(self, *args: object, **kwargs: object) -> None:
        self._put_back()

    def on_exception(self, *args: object, **kwargs: object) -> None:
        self._put_back()

    def _put_back(self) -> None:
        torch.backends.cudnn.benchmark = self._benchmark_before
        CONVOLUTIONS.fp32_precision = self._precision_before
