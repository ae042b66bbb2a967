"""The settings of an optimizer, from which the torch optimizer of a run is built."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from dclfw.base.errors import UserError, check_range
from dclfw.core.component import Component
from dclfw.optim.lars import LARSOptimizer
from dclfw.optim.muon import MuonOptimizer
from dclfw.optim.schedule import OWN_RATE, cosine

Groups = list[dict[str, Any]]
Overrides = Mapping[Tensor, Mapping[str, float]]
"""The settings of the parameters that have their own, by the keys that their group is to hold them under."""

_OWN_DECAY = "own_weight_decay"
_BELOW_ONE = 1 - 1e-9
_CLIP_EPSILON = 1e-6  # as in torch's clip_grad_norm_


class ParameterGroup(Component):
    """Parameters that have their own learning rate or weight decay.

    Args:
        match: A parameter's name or the start of it, in which ``*`` stands for anything, as in ``*.projector``.
        lr: Their peak learning rate.
        weight_decay: Their weight decay, which stays constant.
    """

    def __init__(self, match: str, lr: float | None = None, weight_decay: float | None = None) -> None:
        self.match = match
        self.settings: dict[str, float] = {}
        if lr is not None:
            check_range("A parameter group's lr", lr)
            self.settings[OWN_RATE] = lr
        if weight_decay is not None:
            check_range("A parameter group's weight_decay", weight_decay)
            self.settings[_OWN_DECAY] = weight_decay

    def matches(self, name: str) -> bool:
        """Tell whether the parameter with this name belongs to the group."""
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

    keeping_lr: float | None = 1e-5
    """The peak rate at which an encoder keeps its trained weights. This one is Adam's."""
    sets_rates = False
    """Whether the torch optimizer brings rates of its own, so that ``lr`` says nothing."""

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
        self.lr = lr
        self.weight_decay = weight_decay
        self.final_weight_decay = weight_decay if final_weight_decay is None else final_weight_decay
        self.reference_batch = reference_batch
        self.decay_vectors = decay_vectors
        self.clip_per_tensor = clip_per_tensor
        self.groups = list(groups or ())
        self._decayed_vectors = [ParameterGroup(match) for match in decay_also or ()]
        check_range("lr", lr)
        check_range("weight_decay", weight_decay)
        check_range("final_weight_decay", self.final_weight_decay)
        if reference_batch is not None:
            check_range("reference_batch", reference_batch, open_low=True)
        if clip_per_tensor is not None:
            check_range("clip_per_tensor", clip_per_tensor, open_low=True)

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        """Create the torch optimizer. Its learning rate and weight decay are set anew before every step."""
        raise NotImplementedError

    def overrides(self, parameters: Mapping[str, Tensor]) -> dict[Tensor, dict[str, float]]:
        """Return the settings of those of the trained ``parameters``, given by name, that belong to a group."""
        overrides: dict[Tensor, dict[str, float]] = {}
        for group in self.groups:
            members = [tensor for name, tensor in parameters.items() if group.matches(name) and tensor not in overrides]
            if not members:
                starts = dict.fromkeys(".".join(name.split(".")[:3]) for name in parameters)
                raise UserError(
                    f"The parameter group '{group.match}' matches no trained parameter that an earlier group has not "
                    f"taken. Their names start with: {', '.join(starts)}."
                )
            for tensor in members:
                overrides[tensor] = dict(group.settings)
        for name, tensor in parameters.items():
            if tensor.dim() <= 1 and any(group.matches(name) for group in self._decayed_vectors):
                overrides.setdefault(tensor, {})["decayed"] = True
        return overrides

    def build(self, parameters: Iterable[Tensor], overrides: Overrides | None = None) -> torch.optim.Optimizer:
        """Create the torch optimizer for the trained ``parameters``. However it was named, it is made here."""
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        return self.create(self._grouped(trained, overrides or {}))

    def _grouped(self, parameters: list[Tensor], overrides: Overrides) -> Groups:
        """Return a group of matrices and one of vectors for each different set of settings."""
        by_settings: dict[tuple[tuple[str, float], ...], list[Tensor]] = {(): []}
        for parameter in parameters:
            settings = tuple(overrides.get(parameter, {}).items())
            by_settings.setdefault(settings, []).append(parameter)
        groups: Groups = []
        for settings, tensors in by_settings.items():
            matrices = [tensor for tensor in tensors if tensor.dim() > 1]
            vectors = [tensor for tensor in tensors if tensor.dim() <= 1]
            groups.append({"params": matrices, "decayed": True, **dict(settings)})
            groups.append({"params": vectors, "decayed": self.decay_vectors, **dict(settings)})
        if not overrides:  # a stored state then has both groups, even if one is empty
            return groups
        return [group for group in groups if group["params"]]

    def batch_factor(self, global_batch: int) -> float:
        """Return what the learning rates are multiplied by for this global batch."""
        return global_batch / self.reference_batch if self.reference_batch else 1

    def peak_lr(self, global_batch: int) -> float:
        """Return the peak learning rate for this global batch."""
        return self.lr * self.batch_factor(global_batch)

    def scratch_lr(self, batchnorm: bool) -> float:
        """Return the rate from which a trained network, with or without BatchNorm, is likely to be undone."""
        return 5e-4

    def prepare_step(self, optimizer: torch.optim.Optimizer, lr: float, progress: float) -> None:
        """Set this step's weight decay and the learning rate of groups without their own, and clip the gradients."""
        decay = cosine(self.weight_decay, self.final_weight_decay, progress)
        for group in optimizer.param_groups:
            if OWN_RATE not in group:
                group["lr"] = lr
            group["weight_decay"] = group.get(_OWN_DECAY, decay) if group["decayed"] else 0.0
            if self.clip_per_tensor is not None:
                _clip_each(group["params"], self.clip_per_tensor)


class AdamW(Optimizer):
    """Adam with decoupled weight decay.

    Args:
        betas: The decay rates of the two moments.
    """

    def __init__(self, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), **kwargs: Any) -> None:
        super().__init__(lr=lr, **kwargs)
        for beta in betas:
            check_range("Each of AdamW's betas", beta, 0, _BELOW_ONE)
        self.betas = (betas[0], betas[1])

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return torch.optim.AdamW(_fused(groups), self.lr, self.betas)


class SGD(Optimizer):
    """Stochastic gradient descent with momentum.

    Args:
        momentum: The decay rate of the velocity.
    """

    keeping_lr = 1e-5

    def __init__(self, lr: float = 0.03, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(lr=lr, **kwargs)
        check_range("momentum", momentum, 0, 1)
        self.momentum = momentum

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        optimizer = torch.optim.SGD(_fused(groups), self.lr, self.momentum)
        optimizer.register_step_pre_hook(_start_late_velocities)
        return optimizer

    def scratch_lr(self, batchnorm: bool) -> float:
        return 0.02


class LARS(Optimizer):
    """SGD with each layer's step scaled to the norm of its weights, for large batches.

    Args:
        momentum: The decay rate of the velocity.
        trust: A gradient's norm after scaling, as a share of its weight's norm.
    """

    keeping_lr = 2e-4  # biases and norms take plain steps of SGD at this rate

    def __init__(self, lr: float = 1.0, momentum: float = 0.9, trust: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(lr=lr, **kwargs)
        check_range("momentum", momentum, 0, 1)
        check_range("trust", trust, open_low=True)
        self.momentum = momentum
        self.trust = trust

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return LARSOptimizer(groups, self.lr, self.momentum, trust=self.trust)

    def scratch_lr(self, batchnorm: bool) -> float:
        return 0.3


class Muon(Optimizer):
    """Orthogonalized steps for weight matrices, and AdamW for the rest. A short run learns more than with AdamW.

    Args:
        momentum: The decay rate of the mean gradient.
        widest: A matrix whose smaller side is beyond this gets AdamW, as its orthogonalization costs the most.
        wide_rate: The share of the learning rate that such a matrix gets.
    """

    keeping_lr = 1e-4

    def __init__(
        self,
        lr: float = 1e-2,
        momentum: float = 0.9,
        *,
        widest: int | None = None,
        wide_rate: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, **kwargs)
        check_range("momentum", momentum, 0, _BELOW_ONE)
        check_range("wide_rate", wide_rate)
        self.momentum = momentum
        self.widest = widest
        self.wide_rate = wide_rate

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return MuonOptimizer(groups, self.lr, self.momentum, widest=self.widest, wide_rate=self.wide_rate)

    def scratch_lr(self, batchnorm: bool) -> float:
        return 0.012 if batchnorm else 0.003


def _clip_each(parameters: list[Tensor], largest_norm: float) -> None:
    """Scale down each gradient whose norm is beyond ``largest_norm``."""
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if grads:
        norms = torch.stack(torch._foreach_norm(grads))
        scales = (largest_norm / (norms + _CLIP_EPSILON)).clamp(max=1)
        torch._foreach_mul_(grads, scales.unbind())


def _start_late_velocities(optimizer: torch.optim.Optimizer, *args: Any) -> None:
    """Give each parameter a velocity of 0, as fused SGD fails if one gets its first gradient later than the others."""
    for group in optimizer.param_groups:
        if not group["momentum"]:
            continue
        for weight in group["params"]:
            if weight.requires_grad and optimizer.state[weight].get("momentum_buffer") is None:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def _fused(groups: Groups) -> Groups:
    """Ask for the fused step in each group.

    Asking the constructor would take fp16's unscaling away from Lightning, and gradients could not be clipped.
    """
    return [{**group, "fused": True} for group in groups]
