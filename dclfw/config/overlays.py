"""The values that a recipe has for an overlay."""

from collections.abc import Sequence
from typing import Any

from dclfw.base.errors import UserError, log
from dclfw.config.merge import EMPTY, Config, as_list, flat


def with_overlays(layers: Sequence[Config], flags: Sequence[tuple[str, Any]], wanted: bool | None) -> list[Config]:
    """Follow each layer that says ``overlay: NAME`` with what those before it have under ``overlays.NAME``.

    Unless they are ``wanted``, such values give way if a later config or a flag sets a key in their list ``unless``.
    """
    found, offered = [], []
    names = [layer.pop("overlay", None) for layer in layers]
    for place, (layer, name) in enumerate(zip(layers, names, strict=True)):
        later = [each for each, own in zip(layers[place + 1 :], names[place + 1 :], strict=True) if own is None]
        offered += [(key, values, [*later, dict(flags)]) for key, values in _offered(layer).items()]
        found.append(layer)
        for key, values, others in offered:
            if key == name and wanted is not False and (wanted or not _gives_way(name, values, others)):
                found.append({key: value for key, value in values.items() if key != "unless"})
    return found


def _offered(layer: Config) -> dict[str, Config]:
    own = layer.pop("overlays", EMPTY)
    if own is not EMPTY and not (isinstance(own, dict) and all(isinstance(each, dict) for each in own.values())):
        raise UserError("overlays must hold settings by an overlay's name, as in `overlays: {cpu: {model: ...}}`.")
    return {} if own is EMPTY else own


def _gives_way(name: str, values: Config, others: Sequence[Config]) -> bool:
    given = [f"{key}." for other in others for key in flat(other)]
    for key in as_list(values.get("unless")):
        if any(each.startswith(f"{key}.") for each in given):
            log.info(
                "As you set %s, the recipe's own values for `%s` are left out. --overlays true keeps them.", key, name
            )
            return True
    return False
