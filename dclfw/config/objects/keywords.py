"""Which keywords a class accepts through its ``**kwargs``, so that a mistyped one can be refused."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from lightning import Callback, LightningDataModule
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from lightning.pytorch.profilers import PyTorchProfiler
from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy

from dclfw.base.signatures import Parameters
from dclfw.base.type_hints import parameters_of
from dclfw.core.component import Component

# Where Lightning's classes hand their `**kwargs`. Some of these are slow to import, or may not be installed.
_RECIPIENTS: dict[type, str] = {
    DDPStrategy: "torch.nn.parallel:DistributedDataParallel",
    FSDPStrategy: "torch.distributed.fsdp:FullyShardedDataParallel",
    PyTorchProfiler: "torch.profiler:profile",
    TensorBoardLogger: "torch.utils.tensorboard:SummaryWriter",
    WandbLogger: "wandb:init",
    WeightAveraging: "torch.optim.swa_utils:AveragedModel",
}


def forwarded_parameters(cls: Callable[..., Any]) -> Parameters:
    """Return the parameters of whatever one of Lightning's classes hands its ``**kwargs`` to, if that is known."""
    for owner, recipient in _RECIPIENTS.items():
        if isinstance(cls, type) and issubclass(cls, owner) and _has_kwargs(cls):
            try:
                return parameters_of(pkgutil.resolve_name(recipient))
            except ImportError:  # Lightning says what to install
                return {}
    return {}


def declared_parameters(cls: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters that a constructor or a function names itself, without those of its parents."""
    constructor = inspect.getattr_static(cls, "__init__") if inspect.isclass(cls) else cls
    return inspect.signature(constructor).parameters


def takes_any_keyword(cls: Callable[..., Any]) -> bool:
    """Tell whether a class may hand ``**kwargs`` to another library."""
    if isinstance(cls, type) and issubclass(cls, (Component, LightningDataModule, Callback)):
        return False
    return _has_kwargs(cls)


def _has_kwargs(cls: Callable[..., Any]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared_parameters(cls).values())
