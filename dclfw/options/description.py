"""How a command is described: by a dataclass whose fields are its options."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple


class Option(NamedTuple):
    """One field of a dataclass, seen as a flag and as a key of ``overrides``."""

    name: str
    """The field's name."""
    key: str
    """The flag without its dashes."""
    hint: Any
    default: Any
    """``dataclasses.MISSING`` if the option must be given."""
    placeholder: str = ""
    help: str = ""
    least: int | None = None

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def is_switch(self) -> bool:
        """Whether the flag alone, without a value, means true."""
        return self.hint is bool

    @property
    def takes_several(self) -> bool:
        return typing.get_origin(self.hint) is Sequence


class ConfigKey(NamedTuple):
    """A flag that sets a key of the config, and that is worth a line in ``--help``.

    Its type and its default belong to the class that the key configures. A key without a placeholder is a switch.
    """

    key: str
    placeholder: str
    help: str


class Word(NamedTuple):
    """The argument that a command takes without a flag. The command's function gets it first."""

    name: str
    is_required: bool = False
    meaning: str = ""
    """What a required word can be, for the message that says it is missing."""
    choices: Mapping[str, type["Options"]] = MappingProxyType({})
    """The values that the word can have, each with further options."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of each command's description, and of the groups of options that commands share by inheritance.

    A subclass declares its options as fields, with :func:`option`. In ``--help`` its docstring stands above them.
    """

    usage: ClassVar[str] = ""
    """What follows the command's name in the first line of ``--help``."""
    word: ClassVar[Word | None] = None
    takes_config: ClassVar[bool] = False
    """Whether the function has the argument ``config``. The flags that are no options then set keys of the config."""
    prints_config: ClassVar[bool] = False
    """Whether the command answers ``--print_config``."""
    config_keys: ClassVar[Sequence[ConfigKey]] = ()
    """The keys that ``--help`` lists for this class. They add to those of its base classes."""
    json_arguments: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    """Further arguments that the function gets with ``--json``."""


def option(placeholder: str, help: str, *, default: Any = MISSING, key: str = "", least: int | None = None) -> Any:
    """Return the field of one option.

    Args:
        placeholder: What stands for the value in ``--help``, such as DIR. A switch needs none.
        help: What the option does. ``--help`` adds the default.
        default: Without one, the option must be given.
        key: The flag without its dashes, if that is not the field's name.
        least: The smallest number that is allowed.
    """
    metadata: dict[str, Any] = {"placeholder": placeholder, "help": help, "least": least}
    if key:
        metadata["key"] = key
    return dataclasses.field(default=default, metadata=metadata)


def options_in(cls: type, prefix: str = "") -> list[Option]:
    """Return the fields of any dataclass as options, with ``prefix`` before each key that is a field's name."""
    options = []
    for field in dataclasses.fields(cls):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        plain = Option(field.name, prefix + field.name, field.type, default)
        options.append(plain._replace(**field.metadata))
    return options


def groups_of(description: type[Options]) -> list[type[Options]]:
    """Return a description, followed by the groups that it inherits options from."""
    return [cls for cls in description.__mro__ if issubclass(cls, Options) and cls is not Options]


def own_config_keys(group: type[Options]) -> Sequence[ConfigKey]:
    """Return the config keys that a class lists itself, without those of its base classes."""
    return vars(group).get("config_keys", ())
