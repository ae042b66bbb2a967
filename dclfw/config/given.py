"""Which of a config's settings are the user's own, and which are only a recipe's."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from dclfw.config.merge import EMPTY, Config, flat, merge


class Layer(NamedTuple):
    """The settings of one file, one overlay or one override."""

    settings: Config
    is_users: bool
    """False only for the recipes that ship with dclfw, and for what dclfw chose in a config that it wrote."""


class Given:
    """What the user gave, by flag, by override or in a file of their own. dclfw never changes such a value.

    ``key in given`` tells whether the user set a dotted key or anything below it. A value that a later recipe has
    replaced, or that was dropped with its class, does not count.

    Args:
        layers: The layers, in the order of merging.
        merged: The result of merging them, with its references not yet resolved.
    """

    def __init__(self, layers: Iterable[Layer], merged: Config) -> None:
        self._final = flat(merged)
        self._users: set[str] = set()
        self._recipes: dict[str, Any] = {}
        for layer in layers:
            alone: Config = {}
            merge(alone, _without_empty(layer.settings))
            for key, value in flat(alone).items():
                if not layer.is_users:
                    self._recipes[key] = value
                    self._users.discard(key)
                elif self._stands(key, value):
                    self._users.add(key)

    def __contains__(self, key: str) -> bool:
        return any(f"{name}.".startswith(f"{key}.") for name in self._users)

    def in_recipe(self, key: str) -> Any:
        """Return the value that the recipes have for a key, whatever the user has made of it, or else None."""
        return self._recipes.get(key)

    def is_recipes(self, key: str) -> bool:
        """Tell whether a key still has the value that a recipe gave it."""
        return key in self._recipes and key not in self and self._stands(key, self._recipes[key])

    def _stands(self, key: str, value: Any) -> bool:
        return key in self._final and self._final[key] == value


def _without_empty(node: Any) -> Any:
    """Return settings without the keys that have nothing after them."""
    if not isinstance(node, dict):
        return node
    return {key: _without_empty(value) for key, value in node.items() if value is not EMPTY}
