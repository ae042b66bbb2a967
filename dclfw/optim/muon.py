"""Muon (Jordan et al., 2024). torch's takes no convolutions, and it and timm's need bfloat16, which most CPUs lack."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

_QUINTIC = (3.4445, -4.775, 2.0315)  # a Newton-Schulz step takes a singular value s to a s + b s^3 + c s^5
_ITERATIONS = 5
_NORM_EPSILON = 1e-7
_ADAM_SIZE = 0.2  # the usual root mean square of Adam's update, so that both kinds of tensor share a learning rate
_ADAM_BETA2 = 0.999
_ADAM_EPSILON = 1e-8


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
        *,
        widest: int | None = None,
        wide_rate: float = 1,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.widest = widest
        self.wide_rate = wide_rate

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
        is_wide = self._is_wide(grad)
        is_orthogonalized = grad.dim() > 1 and len(grad) > 1 and not is_wide
        if not state:
            state["mean"] = torch.zeros_like(grad)
            state["square"] = None if is_orthogonalized else torch.zeros_like(grad)
            state["steps"] = 0
        state["steps"] += 1
        state["mean"].lerp_(grad, 1 - momentum)
        if is_orthogonalized:
            nesterov = grad.lerp(state["mean"], momentum).flatten(1)
            update = orthogonalized(nesterov).mul_(_ADAM_SIZE * max(nesterov.shape) ** 0.5)
            weight.sub_(update.reshape(grad.shape), alpha=lr)
        else:
            _adam_step(weight, grad, state, momentum, lr * self.wide_rate if is_wide else lr)

    def _is_wide(self, tensor: Tensor) -> bool:
        """Tell whether a tensor, as a matrix with a row for each output, has both sides beyond ``widest``."""
        if self.widest is None or tensor.dim() <= 1:
            return False
        return min(len(tensor), tensor[0].numel()) > self.widest


def _adam_step(weight: Tensor, grad: Tensor, state: dict[str, Any], momentum: float, lr: float) -> None:
    """Take Adam's step. The state's mean gradient is already up to date."""
    # With as few passes and new tensors as may be, because a wide matrix does not fit into a processor's cache.
    mean_correction = 1 - momentum ** state["steps"]
    size_correction = (1 - _ADAM_BETA2 ** state["steps"]) ** 0.5
    square = state["square"].mul_(_ADAM_BETA2).addcmul_(grad, grad, value=1 - _ADAM_BETA2)
    size = square.rsqrt().reciprocal_()  # a CPU's sqrt is very slow on dead units' zeros
    size.add_(_ADAM_EPSILON * size_correction)
    weight.addcdiv_(state["mean"], size, value=-lr * size_correction / mean_correction)


def orthogonalized(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved near to 1, by Newton-Schulz steps on its smaller Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix = matrix / (matrix.norm() + _NORM_EPSILON)
    gram = matrix @ matrix.T
    step = _newton_schulz_step(gram)
    all_steps = step
    for _ in range(_ITERATIONS - 1):
        gram = step @ gram @ step
        step = _newton_schulz_step(gram)
        all_steps = step @ all_steps
    return all_steps @ matrix


def _newton_schulz_step(gram: Tensor) -> Tensor:
    """Return a I + b G + c G^2, by which one step multiplies the matrix whose Gram matrix is G."""
    a, b, c = _QUINTIC
    step = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    step.diagonal().add_(a)
    return step
