"""Optimizer settings as components."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from dclfw.component import Component
from dclfw.errors import check_range
from dclfw.modules.lars import LARSOptimizer
from dclfw.modules.muon import MuonOptimizer
from dclfw.modules.schedule import cosine

Groups = list[dict[str, Any]]


class Optimizer(Component):
    """What the optimizers share. A subclass implements :meth:`create`.

    Args:
        lr: The peak learning rate.
        weight_decay: The weight decay at the first step.
        final_weight_decay: Where a cosine takes the weight decay by the last step. None keeps it constant.
        reference_batch: If given, ``lr`` is for a global batch of this size and is scaled linearly to the real one.
        decay_vectors: Whether biases and norms' scales are decayed too.
        clip_per_tensor: The largest norm of each tensor's gradient.
    """

    def __init__(
        self,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        final_weight_decay: float | None = None,
        reference_batch: int | None = None,
        decay_vectors: bool = False,
        clip_per_tensor: float | None = None,
    ) -> None:
        self.lr, self.weight_decay, self.decay_vectors = lr, weight_decay, decay_vectors
        self.final_weight_decay = weight_decay if final_weight_decay is None else final_weight_decay
        self.reference_batch, self.clip_per_tensor = reference_batch, clip_per_tensor
        for name in ("lr", "weight_decay", "final_weight_decay"):
            check_range(name, getattr(self, name))
        for name in ("reference_batch", "clip_per_tensor"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), open_low=True)

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        """The torch optimizer. Its learning rate and weight decay are set anew before every step."""
        raise NotImplementedError

    def build(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        groups = [
            {"params": [parameter for parameter in trained if parameter.dim() > 1], "decayed": True},
            {"params": [parameter for parameter in trained if parameter.dim() <= 1], "decayed": self.decay_vectors},
        ]
        return self.create(groups)

    def peak_lr(self, global_batch: int) -> float:
        return self.lr * (global_batch / self.reference_batch if self.reference_batch else 1)

    def prepare_step(self, optimizer: torch.optim.Optimizer, lr: float, progress: float) -> None:
        """Set this step's learning rate and weight decay, and clip the gradients."""
        for group in optimizer.param_groups:
            group["lr"] = lr
            group["weight_decay"] = cosine(self.weight_decay, self.final_weight_decay, progress) * group["decayed"]
            grads = [parameter.grad for parameter in group["params"] if parameter.grad is not None]
            if self.clip_per_tensor is not None and grads:
                scales = (self.clip_per_tensor / (torch.stack(torch._foreach_norm(grads)) + 1e-6)).clamp(max=1)
                torch._foreach_mul_(grads, scales.unbind())


class AdamW(Optimizer):
    """Adam with decoupled weight decay.

    Args:
        betas: The decay rates of the two moments.
    """

    def __init__(self, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), **kwargs: Any) -> None:
        super().__init__(lr=lr, **kwargs)
        for beta in betas:
            check_range("Each of AdamW's betas", beta, 0, 1 - 1e-9)
        self.betas = (betas[0], betas[1])

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return torch.optim.AdamW(_fused(groups), self.lr, self.betas)


class SGD(Optimizer):
    """Stochastic gradient descent with momentum.

    Args:
        momentum: The decay rate of the velocity.
    """

    def __init__(self, lr: float = 0.03, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(lr=lr, **kwargs)
        check_range("momentum", momentum, 0, 1)
        self.momentum = momentum

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return torch.optim.SGD(_fused(groups), self.lr, self.momentum)


class LARS(Optimizer):
    """SGD with each layer's step scaled to the norm of its weights, for large batches.

    Args:
        momentum: The decay rate of the velocity.
        trust: A gradient's norm after scaling, as a share of its weight's norm.
    """

    def __init__(self, lr: float = 1.0, momentum: float = 0.9, trust: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(lr=lr, **kwargs)
        check_range("momentum", momentum, 0, 1)
        check_range("trust", trust, open_low=True)
        self.momentum, self.trust = momentum, trust

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return LARSOptimizer(groups, self.lr, self.momentum, trust=self.trust)


class Muon(Optimizer):
    """Orthogonalized steps for weight matrices, and AdamW for the rest. A short run learns more than with AdamW.

    Args:
        momentum: The decay rate of the mean gradient.
    """

    def __init__(self, lr: float = 1e-2, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(lr=lr, **kwargs)
        check_range("momentum", momentum, 0, 1 - 1e-9)
        self.momentum = momentum

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return MuonOptimizer(groups, self.lr, self.momentum)


def _fused(groups: Groups) -> Groups:
    """Asked for per group, fusing leaves fp16's unscaling to Lightning, so that gradients can still be clipped."""
    return [{**group, "fused": True} for group in groups]
