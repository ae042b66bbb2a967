"""Layer-wise adaptive rate scaling (You et al., 2017), which torch does not have.

timm's ``Lars`` takes other steps under weight decay: it divides by |g| + decay |w|, where PixPro and SoCo divide by
|g + decay w|.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

_EPSILON = 1e-8


class LARSOptimizer(Optimizer):
    """SGD with momentum in which each gradient is scaled to ``trust`` times the norm of its weight.

    Tensors of one dimension, which are biases and norms' scales, are neither scaled nor decayed.
    """

    def __init__(
        self, params: ParamsT, lr: float, momentum: float = 0.9, weight_decay: float = 0, trust: float = 1e-3
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "trust": trust})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            matrices = [weight for weight in weights if weight.dim() > 1]
            vectors = [weight for weight in weights if weight.dim() <= 1]
            if matrices:
                self._move(matrices, _scaled_gradients(matrices, group["weight_decay"], group["trust"]), group)
            if vectors:
                self._move(vectors, [vector.grad for vector in vectors], group)
        return loss

    def _move(self, weights: list[Tensor], grads: list[Tensor], group: dict[str, Any]) -> None:
        """Take a step of SGD with momentum."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_mul_(velocities, group["momentum"])
        torch._foreach_add_(velocities, grads)
        torch._foreach_add_(weights, velocities, alpha=-group["lr"])


def _scaled_gradients(weights: list[Any], weight_decay: float, trust: float) -> list[Tensor]:
    """Return each weight's gradient with its decay, scaled to ``trust`` times the weight's norm if neither is 0."""
    grads = list(torch._foreach_add([weight.grad for weight in weights], weights, alpha=weight_decay))
    weight_norms = torch.stack(torch._foreach_norm(weights))
    grad_norms = torch.stack(torch._foreach_norm(grads))
    scales = trust * weight_norms / (grad_norms + _EPSILON)
    torch._foreach_mul_(grads, torch.where((weight_norms > 0) & (grad_norms > 0), scales, 1).unbind())
    return grads
