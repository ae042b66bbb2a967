"""What a command is asked to do: its configs, its plugins and the overrides on top of them."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dclfw.base.type_hints import check_type
from dclfw.config import live
from dclfw.config.merge import as_list

PathLike = str | os.PathLike[str]
Configs = PathLike | Sequence[PathLike]
Overrides = Mapping[str, Any] | Iterable[tuple[str, Any]] | None


class Request(NamedTuple):
    """The arguments of a command in one form, whether they came from flags or from Python."""

    configs: list[str]
    plugins: list[str]
    overrides: list[tuple[str, Any]]
    """Dotted keys and their values. Text from a flag stays text until its argument's type is known."""

    @classmethod
    def of(cls, config: Configs, overrides: Overrides, **more: Any) -> "Request":
        """Gather the arguments of a function in ``runs``. Those in ``more`` count as overrides unless they are None."""
        check_type("config", config, str | list[str])
        check_type("overrides", overrides, dict[str, Any] | list[tuple[str, Any]] | None)
        pairs = _as_pairs(overrides)
        pairs += [(key, value) for key, value in more.items() if value is not None]

        plugins: list[str] = []
        settings = []
        for key, value in pairs:
            if key == "plugins":
                check_type("plugins", as_list(value), list[str])
                plugins += [os.fspath(name) for name in as_list(value)]
            else:
                settings.append((key, value))
        settings.sort(key=lambda pair: _rank(pair[0]))

        configs = [os.fspath(name) for name in as_list(config)]
        return cls(configs, plugins, []).plus(settings)

    def plus(self, overrides: Overrides) -> "Request":
        """Return this request with more overrides after its own."""
        added = [(key, live.wrapped(value)) for key, value in _as_pairs(overrides)]
        return self._replace(overrides=[*self.overrides, *added])

    def with_choice(self, key: str, value: Any) -> "Request":
        """Return this request with a new value for one key, to which its overrides of the keys below still apply."""
        others = self.without({key}).overrides
        place = next((place for place, (own, _) in enumerate(others) if own.startswith(f"{key}.")), len(others))
        return self._replace(overrides=[*others[:place], (key, value), *others[place:]])

    def without(self, keys: Collection[str]) -> "Request":
        """Return this request without the overrides of these keys."""
        return self._replace(overrides=[(key, value) for key, value in self.overrides if key not in keys])

    def on_top_of(self, recipe: str, overrides: Overrides = None) -> "Request":
        """Return this request with a recipe before its configs, and with more overrides before its own."""
        base = Request([recipe, *self.configs], self.plugins, [])
        return base.plus(overrides).plus(self.overrides)


def _as_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    if overrides is None:
        return []
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    return list(overrides)


def _rank(key: str) -> int:
    """Return the place of a key among the overrides, so that a class is chosen before its arguments are set."""
    if key.startswith("trainer."):
        return 0  # these keep their order: trainer.callbacks.x sets an argument of the callback that was added last
    return sum(part not in ("init_args", "class_path") for part in key.split("."))
