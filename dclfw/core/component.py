"""Parts that remember their constructor's arguments, so that a checkpoint holds a model as plain data."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from dclfw.base.errors import UserError
from dclfw.base.type_hints import check_type, parameters_of
from dclfw.core.blueprint import blueprint_of, from_blueprint


class Component:
    """The base of every configurable part. Subclasses write an ordinary ``__init__`` and nothing else."""

    preset: ClassVar[tuple[str, ...]] = ()
    """Arguments of a parent class that this class fills in itself, although it hands ``**kwargs`` on."""

    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_given"] = (args, kwargs)  # past nn.Module's __setattr__, which needs its __init__ to have run
        if cls.__module__.startswith("dclfw."):  # a plugin's hints are its author's business
            parameters = parameters_of(cls)
            for name, value in self.arguments().items():
                if name in parameters:
                    check_type(f"{cls.__name__}'s {name}", value, parameters[name].annotation)
        return self

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that this object was constructed with, by name."""
        args, kwargs = self._given
        _self, *names = inspect.signature(type(self).__init__).parameters
        return {**dict(zip(names, args, strict=False)), **kwargs}

    def spec_arguments(self) -> dict[str, Any]:
        """Return the arguments that would construct this object as it is now."""
        return self.arguments()


def subclasses(base: type) -> Iterator[type]:
    """Yield ``base`` and every imported class below it. Importing a class is all that registering it takes."""
    yield base
    child: type
    for child in base.__subclasses__():
        yield from subclasses(child)


def public_class(name: str) -> type | None:
    """Return the class that the package ``dclfw`` exports under this name, and import it if that is its first use."""
    package = sys.modules["dclfw"]
    # The names in lower case are functions, and submodules that are slow to import.
    if name in package.__all__ and name[0].isupper():
        return getattr(package, name)
    return None


def public_classes() -> list[type]:
    """Import and return all of the classes that the package ``dclfw`` exports."""
    classes = [public_class(name) for name in sys.modules["dclfw"].__all__]
    return [cls for cls in classes if cls is not None]


def class_path(cls: Callable[..., Any]) -> str:
    """Return the dotted name of a class. A built-in class has its public name, which survives a move between files."""
    if cls.__module__.startswith("dclfw.") and public_class(cls.__name__) is cls:
        return f"dclfw.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def to_spec(value: Any) -> Any:
    """Describe ``value`` by dicts, lists, text, numbers and tensors. Anything else gets a name that cannot be built."""
    if isinstance(value, Component):
        return {"class_path": class_path(type(value)), "init_args": to_spec(value.spec_arguments())}
    if isinstance(value, nn.Module):
        return {"blueprint": blueprint_of(value)}
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, np.ndarray) and value.dtype.kind in "buif":
        return {"ndarray": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, Mapping):
        return {key: to_spec(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_spec(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    return {"class_path": class_path(type(value))}


def from_spec(spec: Any) -> Any:
    """Build what :func:`to_spec` described. It builds only components that are already imported."""
    if isinstance(spec, list):
        return [from_spec(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if spec.keys() == {"blueprint"}:
        return from_blueprint(spec["blueprint"])
    if spec.keys() == {"ndarray", "dtype"}:
        return np.array(spec["ndarray"], spec["dtype"])
    if "class_path" not in spec:
        return {key: from_spec(item) for key, item in spec.items()}
    return component_class(spec["class_path"])(**from_spec(spec.get("init_args", {})))


def component_class(path: str) -> type[Component]:
    """Return the imported component with this dotted name or, failing that, the only one with its last part."""
    name = path.rpartition(".")[2]
    if path == f"dclfw.{name}":
        public_class(name)  # which imports it
    named = {class_path(cls): cls for cls in subclasses(Component) if cls.__name__ == name}
    if path in named:
        return named[path]
    if len(named) == 1:
        return next(iter(named.values()))
    raise UserError(
        f"The checkpoint uses {path}, which is not a loaded dclfw component. Checkpoints never import code: "
        "if you trust it, name its file with --plugins, or import it first in Python."
    )
