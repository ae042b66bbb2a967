"""Optimizer settings as components."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dclfw.base.errors import UserError, check_range
from dclfw.core.component import Component
from dclfw.optim.lars import LARSOptimizer
from dclfw.optim.muon import MuonOptimizer
from dclfw.optim.schedule import OWN_RATE, cosine

Groups = list[dict[str, Any]]
Overrides = Mapping[Tensor, Mapping[str, float]]
"""The settings of the parameters that have their own, by the keys that their group is to hold them under."""

_OWN_DECAY = "own_weight_decay"


class ParameterGroup(Component):
    """Parameters that have their own learning rate or weight decay.

    Args:
        match: A parameter's name or the start of it, in which * stands for anything: "encoder", "*.projector".
        lr: Their peak learning rate.
        weight_decay: Their weight decay, which stays constant.
    """

    def __init__(self, match: str, lr: float | None = None, weight_decay: float | None = None) -> None:
        self.match = match
        self.settings = {
            key: value for key, value in {OWN_RATE: lr, _OWN_DECAY: weight_decay}.items() if value is not None
        }
        for value in self.settings.values():
            check_range("A parameter group's lr and weight_decay", value)

    def matches(self, name: str) -> bool:
        return fnmatchcase(name, self.match) or fnmatchcase(name, f"{self.match}.*")


class Optimizer(Component):
    """What the optimizers share. A subclass implements :meth:`create`.

    Args:
        lr: The peak learning rate.
        weight_decay: The weight decay at the first step.
        final_weight_decay: Where a cosine takes the weight decay by the last step. None keeps it constant.
        reference_batch: If given, ``lr`` is for a global batch of this size and is scaled linearly to the real one.
        decay_vectors: Whether biases and norms' scales are decayed too.
        clip_per_tensor: The largest norm of each tensor's gradient.
        groups: Parameters with their own settings. A parameter belongs to the first group that matches it.
        decay_also: Vectors that are decayed in any case, named as a group's ``match`` is. The model need not have them.
    """

    def __init__(
        self,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        final_weight_decay: float | None = None,
        reference_batch: int | None = None,
        decay_vectors: bool = False,
        clip_per_tensor: float | None = None,
        groups: list[ParameterGroup] | None = None,
        decay_also: list[str] | None = None,
    ) -> None:
        self.groups, self._decayed = list(groups or ()), [ParameterGroup(match) for match in decay_also or ()]
        self.lr, self.weight_decay, self.decay_vectors = lr, weight_decay, decay_vectors
        self.final_weight_decay = weight_decay if final_weight_decay is None else final_weight_decay
        self.reference_batch, self.clip_per_tensor = reference_batch, clip_per_tensor
        for name in ("lr", "weight_decay", "final_weight_decay"):
            check_range(name, getattr(self, name))
        for name in ("reference_batch", "clip_per_tensor"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), open_low=True)

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        """Create the torch optimizer. Its learning rate and weight decay are set anew before every step."""
        raise NotImplementedError

    def overrides(self, parameters: Mapping[str, Tensor]) -> dict[Tensor, dict[str, float]]:
        """Return the settings of those of the trained ``parameters``, given by name, that belong to a group."""
        found: dict[Tensor, dict[str, float]] = {}
        for group in self.groups:
            members = [tensor for name, tensor in parameters.items() if group.matches(name) and tensor not in found]
            if not members:
                starts = dict.fromkeys(".".join(name.split(".")[:3]) for name in parameters)
                raise UserError(
                    f"The parameter group '{group.match}' matches no trained parameter that an earlier group has not "
                    f"taken. Their names start with: {', '.join(starts)}."
                )
            found |= {tensor: dict(group.settings) for tensor in members}
        for name, tensor in parameters.items():
            if tensor.dim() <= 1 and any(group.matches(name) for group in self._decayed):
                found.setdefault(tensor, {})["decayed"] = True
        return found

    def build(self, parameters: Iterable[Tensor], overrides: Overrides | None = None) -> torch.optim.Optimizer:
        """Create the optimizer, with a group of matrices and one of vectors for each different set of settings."""
        members: dict[tuple[tuple[str, float], ...], list[Tensor]] = {(): []}
        for parameter in parameters:
            if parameter.requires_grad:
                members.setdefault(tuple((overrides or {}).get(parameter, {}).items()), []).append(parameter)
        groups: Groups = []
        for own, tensors in members.items():
            groups.append({"params": [x for x in tensors if x.dim() > 1], "decayed": True, **dict(own)})
            groups.append({"params": [x for x in tensors if x.dim() <= 1], "decayed": self.decay_vectors, **dict(own)})
        return self.create([group for group in groups if group["params"] or not overrides])

    def batch_factor(self, global_batch: int) -> float:
        """Return what the learning rates are multiplied by for this global batch."""
        return global_batch / self.reference_batch if self.reference_batch else 1

    def peak_lr(self, global_batch: int) -> float:
        return self.lr * self.batch_factor(global_batch)

    def prepare_step(self, optimizer: torch.optim.Optimizer, lr: float, progress: float) -> None:
        """Set this step's weight decay and the learning rate of groups without their own, and clip the gradients."""
        decay = cosine(self.weight_decay, self.final_weight_decay, progress)
        for group in optimizer.param_groups:
            if OWN_RATE not in group:
                group["lr"] = lr
            group["weight_decay"] = group.get(_OWN_DECAY, decay) * group["decayed"]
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
        optimizer = torch.optim.SGD(_fused(groups), self.lr, self.momentum)
        optimizer.register_step_pre_hook(_start_late_velocities)
        return optimizer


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
        widest: A matrix whose smaller side is beyond this gets AdamW, as its orthogonalization costs the most.
        wide_rate: The share of the learning rate that such a matrix gets.
    """

    def __init__(
        self, lr: float = 1e-2, momentum: float = 0.9, widest: int | None = None, wide_rate: float = 0.2, **kwargs: Any
    ) -> None:
        check_range("wide_rate", wide_rate)
        self.widest, self.wide_rate = widest, wide_rate
        super().__init__(lr=lr, **kwargs)
        check_range("momentum", momentum, 0, 1 - 1e-9)
        self.momentum = momentum

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return MuonOptimizer(groups, self.lr, self.momentum, widest=self.widest, wide_rate=self.wide_rate)


def scratch_rate(optimizer: torch.optim.Optimizer, network: nn.Module) -> float:
    """Return the learning rate from which this kind of optimizer is likely to undo a trained ``network``."""
    has_batchnorm = any(isinstance(layer, _BatchNorm) for layer in network.modules())
    rates = {LARSOptimizer: 0.3, MuonOptimizer: 0.012 if has_batchnorm else 0.003, torch.optim.SGD: 0.02}
    return next((rate for kind, rate in rates.items() if isinstance(optimizer, kind)), 5e-4)


def _start_late_velocities(optimizer: torch.optim.Optimizer, *args: Any) -> None:
    """Give each parameter a velocity of 0, as fused SGD fails if one gets its first gradient later than the others."""
    for group in optimizer.param_groups:
        for weight in group["params"] if group["momentum"] else ():
            if weight.requires_grad and optimizer.state[weight].get("momentum_buffer") is None:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def _fused(groups: Groups) -> Groups:
    """Asked for per group, fusing leaves fp16's unscaling to Lightning, so that gradients can still be clipped."""
    return [{**group, "fused": True} for group in groups]
