"""Layer-wise adaptive rate scaling (You et al., 2017), which torch does not have."""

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
            for weight in group["params"]:
                if (grad := weight.grad) is None:
                    continue
                if weight.dim() > 1:
                    grad = grad.add(weight, alpha=group["weight_decay"])
                    weight_norm, grad_norm = weight.norm(), grad.norm()
                    scale = group["trust"] * weight_norm / (grad_norm + 1e-8)
                    grad.mul_(torch.where((weight_norm > 0) & (grad_norm > 0), scale, 1))
                state = self.state[weight]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(weight)
                weight.sub_(state["momentum_buffer"].mul_(group["momentum"]).add_(grad), alpha=group["lr"])
        return loss
