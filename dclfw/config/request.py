"""What a job is asked to do: its configs, its plugins and the overrides on top of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dclfw.base.errors import UserError
from dclfw.base.type_hints import check_type
from dclfw.config import live, schema
from dclfw.config.merge import as_list

PathLike = str | os.PathLike[str]
Configs = PathLike | Sequence[PathLike]
Overrides = Mapping[str, Any] | Iterable[tuple[str, Any]] | None


class Request(NamedTuple):
    configs: list[str]
    plugins: list[str]
    overrides: list[tuple[str, Any]]
    """Dotted keys and their values. Text from a flag stays text until its argument's type is known."""

    @classmethod
    def of(cls, config: Configs, overrides: Overrides, **more: Any) -> "Request":
        """Gather the arguments of a function in ``runs``. Those in ``more`` count as overrides unless they are None."""
        check_type("config", config, str | list[str])
        check_type("overrides", overrides, dict[str, Any] | list[tuple[str, Any]] | None)
        pairs = [*(overrides.items() if isinstance(overrides, Mapping) else overrides or ())]
        pairs += [(key, value) for key, value in more.items() if value is not None]
        check_type("plugins", as_list(dict(pairs).get("plugins")), list[str])
        plugins = [os.fspath(name) for key, value in pairs if key == "plugins" for name in as_list(value)]
        # A class is chosen before its arguments are set, in whatever order they were given.
        # The trainer's keys keep theirs: trainer.callbacks.x sets an argument of the callback that was added last.
        pairs.sort(key=lambda pair: 0 if pair[0].startswith("trainer.") else _depth(pair[0]))
        return cls([*map(os.fspath, as_list(config))], plugins, []).plus(p for p in pairs if p[0] != "plugins")

    def plus(self, overrides: Overrides) -> "Request":
        """Return this request with more overrides after its own."""
        pairs = overrides.items() if isinstance(overrides, Mapping) else overrides or ()
        return self._replace(overrides=[*self.overrides, *((key, live.wrapped(value)) for key, value in pairs)])

    def take(self, key: str, hint: Any, default: Any = None) -> Any:
        """Remove an override that is the job's own and not the config's, and return its value as a ``hint``."""
        values = [value for name, value in self.overrides if name == key]
        self.overrides[:] = [(name, value) for name, value in self.overrides if name != key]
        if not values or values[-1] is None:
            return default
        value = (
            live.unwrapped(values[-1])
            if hint is Any
            else schema.instantiated(schema.checked(values[-1], hint, key), hint)
        )
        return value.replace(r"\${", "${") if isinstance(value, str) else value

    def take_count(self, key: str, default: int) -> int:
        """Take an override that must be a whole number from 1 up."""
        if (count := self.take(key, int, default)) < 1:
            raise UserError(f"--{key} must be a whole number from 1 up, not {count}.")
        return count

    def refuse_the_rest(self, job: str) -> None:
        """Refuse the configs and overrides that have not been taken."""
        if self.overrides or self.configs:
            flag = self.overrides[0][0] if self.overrides else "config"
            raise UserError(f"{job} does not take --{flag}. See `dclfw {job.split()[0]} --help`.")


def _depth(key: str) -> int:
    return sum(part not in ("init_args", "class_path") for part in key.split("."))
