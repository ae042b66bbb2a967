"""The optimizers and schedulers of ``torch.optim``, named in a config or made by a user's function."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR

from dclfw.base.errors import UserError, check_choice, did_you_mean, log
from dclfw.optim.optimizers import Groups, Optimizer, Overrides
from dclfw.optim.schedule import OWN_RATE, Schedule

OptimizerFunction = Callable[[Iterable[Tensor]], torch.optim.Optimizer]
SchedulerFunction = Callable[[torch.optim.Optimizer], LRScheduler | dict[str, Any]]


def _classes_in(module: Any, base: type) -> dict[str, type]:
    found = {name: cls for name, cls in vars(module).items() if isinstance(cls, type) and issubclass(cls, base)}
    return {name: cls for name, cls in found.items() if cls is not base and not name.startswith("_")}


class TorchOptimizer(Optimizer):
    """Any optimizer of ``torch.optim``. A config names it directly, as ``{class_path: RMSprop, lr: 0.001}``.

    Args:
        name: The class's name.
        lr: The peak learning rate. By default, the class's own.
        weight_decay: The weight decay. By default, the class's own.
        decay_vectors: Whether biases and norms' scales are decayed too, as they are in torch.
        options: The class's other arguments.
    """

    classes = _classes_in(torch.optim, torch.optim.Optimizer)

    def __init__(
        self,
        name: str,
        lr: float | None = None,
        weight_decay: float | None = None,
        decay_vectors: bool = True,
        options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.cls, self.options = _named(name, self.classes), options or {}
        if self.cls is torch.optim.SparseAdam:
            raise UserError("SparseAdam needs sparse gradients, which no encoder has. Use Adam.")
        _create(self.cls, [torch.zeros(1, 1)], **self.options)  # so that a wrong option shows before any training
        defaults = inspect.signature(self.cls).parameters
        if "weight_decay" not in defaults and weight_decay:
            raise UserError(f"torch.optim.{self.cls.__name__} has no weight decay. Leave weight_decay out.")
        if weight_decay is None:
            weight_decay = defaults["weight_decay"].default if "weight_decay" in defaults else 0.0
        lr = defaults["lr"].default if lr is None else lr
        super().__init__(lr=lr, weight_decay=weight_decay, decay_vectors=decay_vectors, **kwargs)

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        alike: dict[Any, dict[str, Any]] = {}  # as few groups as can be, as LBFGS takes only one
        for group in groups:
            settings = tuple(item for item in group.items() if item[0] != "params")
            alike.setdefault(settings, {**group, "params": []})["params"] += group["params"]
        return _create(self.cls, [group for group in alike.values() if group["params"]], lr=self.lr, **self.options)


class _FunctionOptimizer(Optimizer):
    """The optimizer that a function makes of the trained parameters. Each of its groups' rates is that group's peak."""

    def __init__(self, function: OptimizerFunction) -> None:
        super().__init__()
        self.function = _checked(function, "optimizer", "the parameters")

    def build(self, parameters: Iterable[Tensor], overrides: Overrides | None = None) -> torch.optim.Optimizer:
        if overrides:
            raise UserError(
                "An optimizer function sets its own rates, so leave out fine_tuning's rate and layer_decay."
            )
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        optimizer = self.function(trained)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"The optimizer function must return a torch optimizer, not a {type(optimizer).__name__}.")
        for group in optimizer.param_groups:
            group[OWN_RATE] = group["lr"]
        if left_out := set(trained).difference(*(group["params"] for group in optimizer.param_groups)):
            log.warning("The optimizer leaves out %d of the %d tensors that it was given.", len(left_out), len(trained))
        return optimizer

    def prepare_step(self, optimizer: torch.optim.Optimizer, lr: float, progress: float) -> None:
        """Leave the weight decay and the gradients as the user's optimizer has them."""


class _ByScheduler(Schedule):
    """A schedule that leaves the learning rates to one of torch's schedulers."""

    interval: str | None = None
    monitor = "val/loss"

    def create(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        raise NotImplementedError

    def scheduler_config(self, optimizer: torch.optim.Optimizer, factor: Callable[[], float]) -> dict[str, Any]:
        for group in optimizer.param_groups:
            group["lr"] = group[OWN_RATE] = group.get(OWN_RATE, group["lr"]) * factor()
        scheduler = self.create(optimizer)
        interval = self.interval or ("step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch")
        return {"scheduler": scheduler, "interval": interval, "monitor": self.monitor, "strict": False}

    def set_own_rates(self, optimizer: torch.optim.Optimizer, factor: float, *position: Any) -> None:
        """Leave the rates as the scheduler has set them."""


class TorchSchedule(_ByScheduler):
    """Any scheduler of ``torch.optim``. A config names it directly, as ``{class_path: StepLR, step_size: 2}``.

    Args:
        name: The class's name.
        interval: Whether it steps after each "step" or each "epoch". By default only the cyclic ones follow steps.
        monitor: The metric that ``ReduceLROnPlateau`` follows.
        options: The class's other arguments. ``schedulers`` is a list of mappings with a ``class_path`` each.
    """

    classes = _classes_in(torch.optim.lr_scheduler, LRScheduler)

    def __init__(
        self,
        name: str,
        interval: Literal["step", "epoch"] | None = None,
        monitor: str = "val/loss",
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_choice("The schedule's interval", interval or "epoch", ("step", "epoch"))
        self.cls, self.options = _named(name, self.classes), options or {}
        self.interval, self.monitor = interval, monitor

    def create(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        options = dict(self.options)
        if "schedulers" in options:
            inner = [TorchSchedule(spec["name"], options=spec.get("options")) for spec in options["schedulers"]]
            options["schedulers"] = [schedule.create(optimizer) for schedule in inner]
        return _create(self.cls, optimizer=optimizer, **options)


class _FunctionSchedule(_ByScheduler):
    """The scheduler that a function makes of the optimizer. By default it steps by epochs, unless it is cyclic."""

    def __init__(self, function: SchedulerFunction) -> None:
        super().__init__()
        self.function = _checked(function, "schedule", "the optimizer")

    def create(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        scheduler: Any = self.function(optimizer)
        if isinstance(scheduler, dict):  # as Lightning's configure_optimizers describes one
            self.interval, self.monitor = scheduler.get("interval"), scheduler.get("monitor", self.monitor)
            scheduler = scheduler.get("scheduler")
        if not isinstance(scheduler, LRScheduler):
            raise UserError(f"The schedule function must return a torch scheduler, not a {type(scheduler).__name__}.")
        return scheduler


def as_optimizer(optimizer: Optimizer | OptimizerFunction) -> Optimizer:
    """Return an ``Optimizer`` as it is, and wrap a function."""
    return optimizer if isinstance(optimizer, Optimizer) else _FunctionOptimizer(optimizer)


def as_schedule(schedule: Schedule | SchedulerFunction) -> Schedule:
    """Return a ``Schedule`` as it is, and wrap a function."""
    return schedule if isinstance(schedule, Schedule) else _FunctionSchedule(schedule)


def _checked(function: Any, role: str, argument: str) -> Any:
    try:
        inspect.signature(function).bind(None)
    except TypeError as error:
        raise UserError(f"The {role} must be a function of {argument} alone, such as a lambda: {error}.") from error
    return function


def _named(name: str, classes: dict[str, type]) -> type:
    short = name.rpartition(".")[2]
    if short not in classes:
        raise UserError(f"torch.optim has no '{name}'. {did_you_mean(short, classes)}")
    return classes[short]


def _create(cls: type, *args: Any, **options: Any) -> Any:
    try:
        return cls(*args, **options)
    except (TypeError, ValueError) as error:
        raise UserError(f"torch's {cls.__name__} refuses its settings: {str(error).rstrip('.')}.") from error
