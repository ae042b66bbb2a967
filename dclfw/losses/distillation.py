"""Self-distillation, as in DINO (Caron et al., 2021) and iBOT."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dclfw.base.errors import check_range
from dclfw.core.types import Pairs, Patches
from dclfw.losses.base import DenseLoss, ratio


class DistillationLoss(DenseLoss):
    """The B-weighted mean of -softmax((t - c) / tau_t) . log softmax(s / tau_s), for student s and teacher t.

    The center c is a moving mean of the teacher's logits on all devices. An image without a pair adds 0.

    Args:
        student_temperature: tau_s.
        teacher_temperature: tau_t at the start.
        final_teacher_temperature: The value that tau_t rises to, linearly. None keeps tau_t constant.
        warmup: The share of the run that the rise takes.
        center_momentum: The old center's weight in each update.
    """

    stops_gradient = True
    takes_pools = False
    center: Tensor

    def __init__(
        self,
        student_temperature: float = 0.1,
        teacher_temperature: float = 0.04,
        final_teacher_temperature: float | None = None,
        warmup: float = 0.0,
        center_momentum: float = 0.9,
    ) -> None:
        super().__init__()
        final = teacher_temperature if final_teacher_temperature is None else final_teacher_temperature
        check_range("Each temperature", min(student_temperature, teacher_temperature, final), open_low=True)
        check_range("warmup", warmup, 0, 1)
        check_range("center_momentum", center_momentum, 0, 1)
        self.student_temperature = student_temperature
        self.teacher_temperatures = (teacher_temperature, final)
        self.warmup = warmup
        self.center_momentum = center_momentum

    def build(self, dim: int) -> None:
        self.register_buffer("center", torch.zeros(dim))

    def compute(self, pairs: Pairs) -> Tensor:
        temperature = self._teacher_temperature(pairs.anchor.progress)
        teacher = ((pairs.target.features - self.center) / temperature).softmax(dim=-1)
        student = (pairs.anchor.features / self.student_temperature).log_softmax(dim=-1)
        entropies = -(student * pairs.spread(teacher)).sum(dim=(1, 2))
        return ratio(entropies, pairs.degrees(student.dtype).sum(dim=1)).mean()

    def update(self, targets: Sequence[Patches]) -> None:
        dtype = self.center.dtype
        sums = [(side.features * side.valid[..., None]).sum(dim=(0, 1), dtype=dtype) for side in targets]
        counts = [side.valid.sum(dtype=dtype) for side in targets]
        total, count = self.total(torch.stack(sums).sum(dim=0), torch.stack(counts).sum())
        # Without a valid patch the center stays. An `if` would wait for the device.
        step = (1 - self.center_momentum) * (count > 0).to(dtype)
        self.center = torch.lerp(self.center, total / count.clamp(min=1), step)

    def _teacher_temperature(self, progress: float) -> float:
        first, final = self.teacher_temperatures
        risen = min(1, progress / self.warmup) if self.warmup else 1
        return first + (final - first) * risen
