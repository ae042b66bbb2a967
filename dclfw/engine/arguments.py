"""From a request's overrides to a command's typed options, and to the MODEL and the images that those name."""

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

from dclfw.base.errors import UserError, check_range
from dclfw.base.type_hints import check_type, options_of
from dclfw.config import live
from dclfw.config.merge import as_list
from dclfw.config.objects import schema
from dclfw.config.request import Request
from dclfw.data.layouts.image_set import Folder
from dclfw.datamodules.base import DenseDataModule
from dclfw.datamodules.dataset import DatasetData
from dclfw.options.description import Option, options_in
from dclfw.options.groups import ModelOptions
from dclfw.weights.load import Loaded, Model, load_encoder

T = TypeVar("T")

_MAPS = "data.maps."


@dataclass
class _Datasets:
    """The live Datasets that may stand in for a folder, as ``data.dataset`` and ``data.val_dataset``."""

    dataset: Any = None
    val_dataset: Any = None


def split_options(request: Request, description: type[T], prefix: str = "") -> tuple[T, Request]:
    """Fill a dataclass from the overrides. Return it, and the request without the overrides that it took.

    Args:
        request: Its last override of each key counts. None means the default, unless the field's type allows None.
        description: A command's options, or any other dataclass.
        prefix: What stands before the fields' names in the keys, such as "data.".
    """
    options = options_in(description, prefix)
    given = dict(request.overrides)
    values: dict[str, Any] = {}
    for option in options:
        if given.get(option.key) is not None:
            values[option.name] = _value_of(option, given[option.key])
        elif option.is_required:
            raise UserError(f"--{option.key} {option.placeholder} is missing: {option.help}.")
        elif option.key in given and type(None) in options_of(option.hint):
            values[option.name] = None
    return description(**values), request.without({option.key for option in options})


def refuse_rest(rest: Request, command: str) -> None:
    """Refuse the configs and overrides that are left when a command has taken all that it knows."""
    if rest.overrides or rest.configs:
        flag = rest.overrides[0][0] if rest.overrides else "config"
        raise UserError(f"{command} does not take --{flag}. See `dclfw {command} --help`.")


def only_options(request: Request, description: type[T], command: str) -> T:
    """Return the options of a command that takes nothing else."""
    options, rest = split_options(request, description)
    refuse_rest(rest, command)
    return options


def split_folder(request: Request) -> tuple[Folder, Request]:
    """Return the ``data`` settings that say where a folder's images are and how they are read, and the rest."""
    folder, rest = split_options(request, Folder, "data.")
    map_overrides = {key: value for key, value in rest.overrides if key.startswith(_MAPS)}
    if map_overrides:
        maps = dict(folder.maps or {})
        for key, value in map_overrides.items():
            maps[key.removeprefix(_MAPS)] = _checked(value, str | None, key)
        folder = dataclasses.replace(folder, maps=maps)
    return folder, rest.without(map_overrides)


def split_live_data(request: Request) -> tuple[DenseDataModule | None, Request]:
    """Return the datamodule that is given as ``data`` or made of ``data.dataset``, if there is one, and the rest."""
    given = dict(request.overrides)
    datasets, rest = split_options(request, _Datasets, "data.")
    if datasets.dataset is not None:
        ignore_index = given.get("data.ignore_index", Folder().ignore_index)
        return DatasetData(datasets.dataset, datasets.val_dataset, ignore_index), rest
    if datasets.val_dataset is not None:
        raise UserError("data.val_dataset needs the training images too. Give them as data.dataset.")
    if isinstance(given.get("data"), dict):  # a section of settings, and no datamodule
        return None, rest
    return _checked(given.get("data"), DenseDataModule, "data"), rest.without({"data"})


def load_model(model: Model, options: ModelOptions) -> Loaded:
    """Load a MODEL as its options say. The caller tells the user its description."""
    return load_encoder(model, arch=options.arch, checkpoint=options.checkpoint, teacher=options.teacher, quiet=True)


def _value_of(option: Option, given: Any) -> Any:
    """Return an override's value as the option's type."""
    if option.takes_several:
        items = live.unwrapped(as_list(given))
        check_type(option.key, items, option.hint)
        return items
    value = _checked(given, option.hint, option.key)
    if option.least is not None and value is not None:
        check_range(f"--{option.key}", value, option.least)
    return value


def _checked(given: Any, hint: Any, key: str) -> Any:
    """Return the object that an override's value stands for, or refuse a value of another type than ``hint``."""
    if given is None or hint is Any:
        return _unescaped(live.unwrapped(given))
    return _unescaped(schema.instantiated(schema.checked(given, hint, key), hint))


def _unescaped(value: Any) -> Any:
    """Undo the escaping that a path gets for the config, which an option never enters."""
    return value.replace(r"\${", "${") if isinstance(value, str) else value
