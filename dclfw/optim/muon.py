"""Muon (Jordan et al., 2024). torch's takes no convolutions, and it and timm's need bfloat16, which most CPUs lack."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_SIZE = 0.2  # the usual root mean square of Adam's update, so that both kinds of tensor share a learning rate
_BETA2, _EPSILON = 0.999, 1e-8


class MuonOptimizer(Optimizer):
    """Steps along each weight matrix's orthogonalized Nesterov momentum. Other tensors get AdamW.

    So does a matrix whose smaller side is beyond ``widest``, at ``wide_rate`` times the learning rate.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        momentum: float = 0.9,
        weight_decay: float = 0,
        widest: int | None = None,
        wide_rate: float = 1,
    ):
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.widest, self.wide_rate = widest, wide_rate

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    self._move(weight, weight.grad, self.state[weight], group["momentum"], group["lr"])
        return loss

    def _move(self, weight: Tensor, grad: Tensor, state: dict[str, Any], momentum: float, lr: float) -> None:
        is_wide = self.widest is not None and min(len(grad), grad[0].numel()) > self.widest if grad.dim() > 1 else False
        is_matrix = grad.dim() > 1 and len(grad) > 1 and not is_wide
        if not state:
            state.update(mean=torch.zeros_like(grad), square=None if is_matrix else torch.zeros_like(grad), steps=0)
        state["steps"] += 1
        mean = state["mean"].lerp_(grad, 1 - momentum)
        if is_matrix:
            matrix = grad.lerp(mean, momentum).flatten(1)
            weight.sub_(
                orthogonalized(matrix).mul_(_ADAM_SIZE * max(matrix.shape) ** 0.5).reshape(grad.shape), alpha=lr
            )
            return
        # With as few passes and new tensors as may be, because a wide matrix does not fit into a processor's cache.
        root = (1 - _BETA2 ** state["steps"]) ** 0.5
        square = state["square"].mul_(_BETA2).addcmul_(grad, grad, value=1 - _BETA2)
        size = square.rsqrt().reciprocal_().add_(_EPSILON * root)  # a CPU's sqrt is very slow on dead units' zeros
        weight.addcdiv_(
            mean, size, value=-lr * (self.wide_rate if is_wide else 1) * root / (1 - momentum ** state["steps"])
        )


def orthogonalized(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved near to 1, by Newton-Schulz steps on its smaller Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    gram = matrix @ matrix.T
    factor = None
    for left in reversed(range(_ITERATIONS)):
        step = torch.addmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
        step.diagonal().add_(_QUINTIC[0])
        factor = step if factor is None else step @ factor
        gram = step @ gram @ step if left else gram
    return factor @ matrix  # type: ignore[operator]
