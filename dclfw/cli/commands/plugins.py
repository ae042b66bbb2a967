"""``dclfw plugins``."""

import argparse
import inspect
import json
from collections.abc import Sequence

import dclfw
from dclfw.errors import UserError, did_you_mean

# Each role's flag, and its base class. Bases that only define an interface are not listed themselves.
_ROLES = {
    "Strategies (--model.strategy)": "PairStrategy",
    "Modules (--model)": "DenseContrast",
    "Losses (--model.loss)": "DenseLoss",
    "Samplers (--model.sampler)": "Sampler",
    "Heads (--model.projector, --model.predictor)": "Head",
    "Encoders (--model.encoder)": "Encoder",
    "Optimizers (--model.optimizer)": "Optimizer",
    "Datamodules (--data)": "DenseDataModule",
}
_USABLE_BASES = ("DenseContrast", "Encoder")


def run(args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("dclfw plugins", description="List the parts that a config can name.")
    parser.add_argument("name", nargs="?", help="describe this part and its arguments")
    parser.add_argument(
        "--plugins", nargs="+", action="extend", default=[], metavar="FILE|MODULE", help="load these too"
    )
    parser.add_argument("--json", action="store_true", help="print the list as one JSON object")
    options = parser.parse_args(args)
    if options.json:
        parts = _parts(options.plugins)
        print(json.dumps({role.split()[0].lower(): [cls.__name__ for cls in parts[role]] for role in parts}))
    else:
        print(describe(options.name, options.plugins))


def describe(name: str | None, plugins: Sequence[str]) -> str:
    """One part's documentation or, without a name, a line for every part."""
    from lightning import Trainer

    from dclfw.cli.schema import parameters_of

    parts = _parts(plugins)
    if name is None:
        return "\n\n".join("\n".join([role, *map(_line, classes)]) for role, classes in parts.items() if classes)
    public = [getattr(dclfw, public) for public in dclfw.__all__]  # type: ignore[attr-defined]
    known = {cls.__name__: cls for group in ([Trainer], public, *parts.values()) for cls in group}
    if name not in known:
        raise UserError(f"There is no part called '{name}'. {did_you_mean(name, known)}")
    parameters = parameters_of(known[name])
    defaults = [f"  {key}" + ("" if p.default is p.empty else f" = {p.default!r}") for key, p in parameters.items()]
    # Arguments that are handed on to a parent are documented there.
    owners = [cls for cls in known[name].__mro__ if cls is known[name] or "Args:" in (cls.__doc__ or "")]
    texts = [vars(Trainer)["__init__"].__doc__] if name == "Trainer" else [cls.__doc__ for cls in owners]
    return "\n\n".join([*(inspect.cleandoc(text or "") for text in texts), "\n".join(["Defaults:", *defaults])])


def _parts(plugins: Sequence[str]) -> dict[str, list[type]]:
    from lightning import Callback

    from dclfw.cli.registry import classes_of, load_plugins

    load_plugins(plugins)
    parts = {
        role: [cls for cls in classes_of(getattr(dclfw, base)) if cls.__name__ != base or base in _USABLE_BASES]
        for role, base in _ROLES.items()
    }
    own = [cls for cls in classes_of(Callback) if cls.__module__.partition(".")[0] not in ("lightning", "dclfw")]
    return {**parts, "Callbacks (--trainer.callbacks+), besides Lightning's": own}


def _line(cls: type) -> str:
    origin = "" if cls.__module__.startswith("dclfw.") else f" [{cls.__module__.removeprefix('dclfw_plugin_')}]"
    summary = (cls.__doc__ or "").strip().partition("\n")[0]
    return f"  {cls.__name__:<18} {summary}{origin}"
