"""``dclfw plugins``: the parts that a config can name."""

import inspect

from lightning import Callback, Trainer

import dclfw
from dclfw.base.errors import UserError, did_you_mean
from dclfw.base.type_hints import parameters_of
from dclfw.config.registry import classes_of, load_plugins
from dclfw.config.request import Overrides, Request
from dclfw.engine.arguments import refuse_rest
from dclfw.engine.results import Result

# The heading of each role, and the name of its base class.
_ROLES = {
    "Strategies (--model.strategy)": "PairStrategy",
    "Modules (--model)": "DenseModule",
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
_CALLBACKS = "Callbacks (--trainer.callbacks+), besides Lightning's"
# The other base classes only define an interface, and are not listed themselves.
_USABLE_BASES = ("Encoder", "Schedule")


def plugins(name: str | None = None, overrides: Overrides = None) -> Result:
    """List the parts that a config can name, or describe one. ``overrides["plugins"]`` names more to load."""
    request = Request.of((), overrides)
    refuse_rest(request, "plugins")
    load_plugins(request.plugins)
    parts = _parts_by_role()
    details = {heading.split()[0].lower(): [cls.__name__ for cls in classes] for heading, classes in parts.items()}
    text = _listing(parts) if name is None else _description(_find(name, parts))
    return Result(None, {}, details, [text])


def _parts_by_role() -> dict[str, list[type]]:
    parts = {}
    for heading, base in _ROLES.items():
        classes = classes_of(getattr(dclfw, base))
        parts[heading] = [cls for cls in classes if cls.__name__ != base or base in _USABLE_BASES]
    parts[_CALLBACKS] = [cls for cls in classes_of(Callback) if _package_of(cls) not in ("lightning", "dclfw")]
    return parts


def _package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _listing(parts: dict[str, list[type]]) -> str:
    sections = []
    for heading, classes in parts.items():
        if classes:
            sections.append("\n".join([heading, *map(_line, classes)]))
    return "\n\n".join(sections)


def _line(cls: type) -> str:
    """Return a class's name and the first line of its docstring, and for a plugin where it is from."""
    summary = (cls.__doc__ or "").strip().partition("\n")[0]
    line = f"  {cls.__name__:<18} {summary}"
    if _package_of(cls) != "dclfw":
        line += f" [{cls.__module__.removeprefix('dclfw_plugin_')}]"
    return line


def _find(name: str, parts: dict[str, list[type]]) -> type:
    """Return the class of this name: a part, any other public class, or Lightning's Trainer."""
    public = [getattr(dclfw, public_name) for public_name in vars(dclfw)["__all__"]]
    known: dict[str, type] = {"Trainer": Trainer}
    for classes in (public, *parts.values()):
        known.update({cls.__name__: cls for cls in classes if inspect.isclass(cls)})
    if name not in known:
        raise UserError(f"There is no part called '{name}'. {did_you_mean(name, known)}")
    return known[name]


def _description(cls: type) -> str:
    """Return a class's docstrings and the defaults of its arguments."""
    if cls is Trainer:
        docstrings = [Trainer.__init__.__doc__]
    else:
        # Arguments that are handed on to a parent are documented there.
        parents = [parent.__doc__ for parent in cls.__mro__[1:] if "Args:" in (parent.__doc__ or "")]
        docstrings = [cls.__doc__, *parents]
    defaults = ["Defaults:"]
    for name, parameter in parameters_of(cls).items():
        if parameter.default is parameter.empty:
            defaults.append(f"  {name}")
        else:
            defaults.append(f"  {name} = {parameter.default!r}")
    paragraphs = [inspect.cleandoc(docstring or "") for docstring in docstrings]
    return "\n\n".join([*paragraphs, "\n".join(defaults)])
