"""A metric whose whole state is a few sums."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric


class Sums(Metric):
    """Adds up ``count`` numbers in float64, over batches and then over ranks, so that ranks may see unequal shares."""

    full_state_update = False
    sums: Tensor

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("sums", torch.zeros(count, dtype=torch.float64), dist_reduce_fx="sum")

    def add(self, *values: Tensor | float) -> None:
        """Add one number to each sum."""
        # Not in place: the sums may have been made in inference mode.
        self.sums = self.sums + self.sums.new_tensor([float(value) for value in values])
