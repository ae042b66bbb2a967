"""``dclfw plugins``: the parts that a config can name."""

import inspect

import dclfw
from dclfw.base.errors import UserError, did_you_mean
from dclfw.base.type_hints import parameters_of
from dclfw.config.request import Overrides
from dclfw.engine.results import Result

_ROLES = {
    "Strategies (--model.strategy)": "PairStrategy",
    "Modules (--model)": "DenseContrast",
    "Losses (--model.loss)": "DenseLoss",
    "Samplers (--model.sampler)": "Sampler",
    "Heads (--model.projector, --model.predictor)": "Head",
    "Encoders (--model.encoder)": "Encoder",
    "Optimizers (--model.optimizer)": "Optimizer",
    "Schedules (--model.schedule)": "Schedule",
    "Teachers (--model.teacher)": "TargetSide",
    "Datamodules (--data)": "DenseDataModule",
    "Partners (--data.partner)": "Partner",
}

_USABLE_BASES = ("DenseContrast", "Encoder", "Schedule")


def plugins(name: str | None = None, overrides: Overrides = None) -> Result:
    """List the parts that a config can name, or describe one. ``overrides["plugins"]`` names more to load."""
    from lightning import Callback

    from dclfw.config.registry import classes_of, load_plugins
    from dclfw.config.request import Request

    request = Request.of((), overrides)
    request.refuse_the_rest("plugins")
    load_plugins(request.plugins)
    parts = {
        role: [cls for cls in classes_of(getattr(dclfw, base)) if cls.__name__ != base or base in _USABLE_BASES]
        for role, base in _ROLES.items()
    }
    own = [cls for cls in classes_of(Callback) if cls.__module__.partition(".")[0] not in ("lightning", "dclfw")]
    parts["Callbacks (--trainer.callbacks+), besides Lightning's"] = own
    listing = "\n\n".join("\n".join([role, *map(_line, classes)]) for role, classes in parts.items() if classes)
    details = {role.split()[0].lower(): [cls.__name__ for cls in classes] for role, classes in parts.items()}
    return Result(None, {}, details, [listing if name is None else _describe(name, parts)])


def _describe(name: str, parts: dict[str, list[type]]) -> str:
    from lightning import Trainer

    public = [getattr(dclfw, public) for public in dclfw.__all__ if public not in ("graph", "runs", "testing")]  # type: ignore[attr-defined]
    known = {cls.__name__: cls for group in ([Trainer], public, *parts.values()) for cls in group}
    if name not in known:
        raise UserError(f"There is no part called '{name}'. {did_you_mean(name, known)}")
    parameters = parameters_of(known[name])
    defaults = [f"  {key}" + ("" if p.default is p.empty else f" = {p.default!r}") for key, p in parameters.items()]
    # Arguments that are handed on to a parent are documented there.
    owners = [cls for cls in known[name].__mro__ if cls is known[name] or "Args:" in (cls.__doc__ or "")]
    texts = [vars(Trainer)["__init__"].__doc__] if name == "Trainer" else [cls.__doc__ for cls in owners]
    return "\n\n".join([*(inspect.cleandoc(text or "") for text in texts), "\n".join(["Defaults:", *defaults])])


def _line(cls: type) -> str:
    origin = "" if cls.__module__.startswith("dclfw.") else f" [{cls.__module__.removeprefix('dclfw_plugin_')}]"
    summary = (cls.__doc__ or "").strip().partition("\n")[0]
    return f"  {cls.__name__:<18} {summary}{origin}"
