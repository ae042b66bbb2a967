"""The optimizers and schedulers that are not dclfw's own: torch's by name, and those that a user's function makes.

Each is wrapped as an ``Optimizer`` or a ``Schedule``, so the rest of dclfw has one way to use them all.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR

from dclfw.base.errors import UserError, check_choice, did_you_mean
from dclfw.base.type_hints import check_type, parameters_of
from dclfw.optim.optimizers import SGD, Groups, Optimizer, Overrides
from dclfw.optim.schedule import OWN_RATE, Schedule

OptimizerFunction = Callable[[Iterable[Tensor]], torch.optim.Optimizer]
SchedulerFunction = Callable[[torch.optim.Optimizer], LRScheduler | dict[str, Any]]


def _classes_in(module: ModuleType, base: type) -> dict[str, type]:
    """Return a module's public subclasses of ``base``, by name."""
    classes = {}
    for name, value in vars(module).items():
        if isinstance(value, type) and issubclass(value, base) and value is not base and not name.startswith("_"):
            classes[name] = value
    return classes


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
        self.cls = _named(name, self.classes)
        self.options = options or {}
        if self.cls is torch.optim.SparseAdam:
            raise UserError("SparseAdam needs sparse gradients, which no encoder has. Use Adam.")
        check_options(self.cls, self.options, "TorchOptimizer's options.")
        _create(self.cls, [torch.zeros(1, 1)], **self.options)  # so that a wrong value shows before any training
        parameters = parameters_of(self.cls)
        has_decay = "weight_decay" in parameters
        if weight_decay and not has_decay:
            raise UserError(f"torch.optim.{self.cls.__name__} has no weight decay. Leave weight_decay out.")
        if weight_decay is None:
            weight_decay = parameters["weight_decay"].default if has_decay else 0.0
        if lr is None:
            lr = parameters["lr"].default
        super().__init__(lr=lr, weight_decay=weight_decay, decay_vectors=decay_vectors, **kwargs)
        self._is_sgd = self.cls in (torch.optim.SGD, torch.optim.ASGD)
        if self._is_sgd:
            self.keeping_lr = SGD.keeping_lr
        elif self.cls is torch.optim.LBFGS:  # which takes one rate for all parameters
            self.keeping_lr = None

    def scratch_lr(self, batchnorm: bool) -> float:
        return SGD().scratch_lr(batchnorm) if self._is_sgd else super().scratch_lr(batchnorm)

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        return _create(self.cls, _fewest_groups(groups), lr=self.lr, **self.options)


class _FunctionOptimizer(Optimizer):
    """The optimizer that a function makes of the trained parameters. Each of its groups' rates is that group's peak."""

    sets_rates = True

    def __init__(self, function: OptimizerFunction) -> None:
        super().__init__()
        _check_one_argument(function, "optimizer", "the parameters")
        self.function = function

    def _grouped(self, parameters: list[Tensor], overrides: Overrides) -> Groups:
        if overrides:
            raise UserError(
                "An optimizer function sets its own rates, so leave out fine_tuning's rate and layer_decay."
            )
        return [{"params": parameters}]

    def create(self, groups: Groups) -> torch.optim.Optimizer:
        parameters = groups[0]["params"]
        optimizer = self.function(parameters)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"The optimizer function must return a torch optimizer, not a {type(optimizer).__name__}.")
        left_out = set(parameters)
        for group in optimizer.param_groups:
            group[OWN_RATE] = group["lr"]
            left_out -= set(group["params"])
        if left_out:
            raise UserError(
                f"The optimizer function leaves out {len(left_out)} of the {len(parameters)} tensors it was given, "
                "which would stay untrained. If that is meant, give them a group of their own with lr=0."
            )
        return optimizer

    def prepare_step(self, optimizer: torch.optim.Optimizer, lr: float, progress: float) -> None:
        """Leave the weight decay and the gradients as the user's optimizer has them."""


class _FunctionSchedule(Schedule):
    """Leaves the learning rates to the torch scheduler that a function makes of the optimizer.

    The function may also return a mapping, as Lightning's ``configure_optimizers`` describes a scheduler. Unless that
    names an interval, a cyclic scheduler follows the steps, and any other the epochs.
    """

    def __init__(self, function: SchedulerFunction) -> None:
        super().__init__()
        _check_one_argument(function, "schedule", "the optimizer")
        self.function = function

    def scheduler_config(self, optimizer: torch.optim.Optimizer, factor: Callable[[], float]) -> dict[str, Any]:
        for group in optimizer.param_groups:
            group[OWN_RATE] = group.get(OWN_RATE, group["lr"]) * factor()
            group["lr"] = group[OWN_RATE]
        result = self.function(optimizer)
        description = result if isinstance(result, dict) else {"scheduler": result}
        scheduler = description.get("scheduler")
        if not isinstance(scheduler, LRScheduler):
            raise UserError(f"The schedule function must return a torch scheduler, not a {type(scheduler).__name__}.")
        usual_interval = "step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch"
        return {
            "scheduler": scheduler,
            "interval": description.get("interval") or usual_interval,
            "monitor": description.get("monitor", "val/loss"),
            "strict": False,
        }

    def set_own_rates(
        self, optimizer: torch.optim.Optimizer, factor: float, step: int, total_steps: int, steps_per_epoch: float
    ) -> None:
        """Leave the rates as the scheduler has set them."""


class TorchSchedule(_FunctionSchedule):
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
        super().__init__(self._described)
        check_choice("The schedule's interval", interval or "epoch", ("step", "epoch"))
        self.cls = _named(name, self.classes)
        self.options = options or {}
        self.interval = interval
        self.monitor = monitor
        check_options(self.cls, self.options, "TorchSchedule's options.")

    def create(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        """Create the torch scheduler, and those that it is made of."""
        options = dict(self.options)
        if "schedulers" in options:
            inner = [TorchSchedule(spec["name"], options=spec.get("options")) for spec in options["schedulers"]]
            options["schedulers"] = [schedule.create(optimizer) for schedule in inner]
        return _create(self.cls, optimizer=optimizer, **options)

    def _described(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return {"scheduler": self.create(optimizer), "interval": self.interval, "monitor": self.monitor}


def as_optimizer(optimizer: Optimizer | OptimizerFunction) -> Optimizer:
    """Return an ``Optimizer`` as it is, and wrap a function."""
    return optimizer if isinstance(optimizer, Optimizer) else _FunctionOptimizer(optimizer)


def as_schedule(schedule: Schedule | SchedulerFunction) -> Schedule:
    """Return a ``Schedule`` as it is, and wrap a function."""
    return schedule if isinstance(schedule, Schedule) else _FunctionSchedule(schedule)


def check_options(
    cls: type, options: Mapping[str, Any], prefix: str, also_known: Collection[str] = (), exact: bool = False
) -> None:
    """Refuse an option that a class of torch lacks, or one of the wrong type.

    Args:
        cls: The optimizer's or the scheduler's class.
        options: The arguments for it.
        prefix: What the message puts before an option's name.
        also_known: Further names that the message may suggest.
        exact: Whether the options were written in a config, where true is no number.
    """
    hints = {name: parameter.annotation for name, parameter in parameters_of(cls).items()}
    for name in ("params", "optimizer"):  # which dclfw gives
        hints.pop(name, None)
    if "schedulers" in hints:  # which dclfw makes from their descriptions
        hints["schedulers"] = list[dict]
    for name, value in options.items():
        if name not in hints:
            suggestion = did_you_mean(name, [*hints, *also_known])
            raise UserError(f"{prefix}{name}: {cls.__name__} has no '{name}'. {suggestion}")
        if value is not None:
            check_type(f"{prefix}{name}", value, hints[name], exact)


def _fewest_groups(groups: Groups) -> Groups:
    """Join the groups that have the same settings and drop the empty ones, as LBFGS takes only one."""
    by_settings: dict[Any, dict[str, Any]] = {}
    for group in groups:
        settings = tuple(item for item in group.items() if item[0] != "params")
        joined = by_settings.setdefault(settings, {**group, "params": []})
        joined["params"] += group["params"]
    return [group for group in by_settings.values() if group["params"]]


def _check_one_argument(function: Callable[..., Any], role: str, argument: str) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError as error:
        raise UserError(f"The {role} must be a function of {argument} alone, such as a lambda: {error}.") from error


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
