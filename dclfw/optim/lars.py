"""Layer-wise adaptive rate scaling (You et al., 2017), which torch does not have.

timm's ``Lars`` takes other steps under weight decay: it divides by |g| + decay |w|, where PixPro and SoCo divide by
|g + decay w|.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, ParamsT


class LARSOptimizer(Optimizer):
    """SGD with momentum in which each gradient is scaled to ``trust`` times the norm of its weight.

    Tensors of one dimension, which are biases and norms' scales, are neither scaled nor decayed.
    """

    def __init__(self, params: ParamsT, lr: float, momentum: float = 0.9, weight_decay: float = 0, trust: float = 1e-3):
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "trust": trust})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for scaled in (True, False):
                if weights := [w for w in group["params"] if w.grad is not None and (w.dim() > 1) == scaled]:
                    self._update(weights, group, scaled)
        return loss

    def _update(self, weights: list[Any], group: dict[str, Any], scaled: bool) -> None:
        grads: Any = [weight.grad for weight in weights]
        if scaled:
            grads = torch._foreach_add(grads, weights, alpha=group["weight_decay"])
            weight_norms, grad_norms = (torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, grads))
            scales = group["trust"] * weight_norms / (grad_norms + 1e-8)
            torch._foreach_mul_(grads, torch.where((weight_norms > 0) & (grad_norms > 0), scales, 1).unbind())
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_mul_(velocities, group["momentum"])
        torch._foreach_add_(velocities, grads)
        torch._foreach_add_(weights, velocities, alpha=-group["lr"])
