"""The values that a recipe has for an overlay."""

from collections.abc import Sequence

from dclfw.base.errors import UserError
from dclfw.config.given import Layer
from dclfw.config.merge import EMPTY, Config


def with_overlays(layers: Sequence[Layer]) -> list[Layer]:
    """Follow each layer that says ``overlay: NAME`` with what the layers up to it have under ``overlays.NAME``."""
    expanded = []
    offered: list[tuple[str, Layer]] = []
    for layer in layers:
        overlay = layer.settings.pop("overlay", None)
        for name, settings in _take_overlays(layer.settings).items():
            offered.append((name, layer._replace(settings=settings)))
        expanded.append(layer)
        expanded.extend(values for name, values in offered if name == overlay)
    return expanded


def _take_overlays(layer: Config) -> dict[str, Config]:
    """Remove the key ``overlays`` from a layer, and return its settings by the overlay's name."""
    overlays = layer.pop("overlays", EMPTY)
    if overlays is EMPTY:
        return {}
    if not isinstance(overlays, dict) or not all(isinstance(values, dict) for values in overlays.values()):
        raise UserError("overlays must hold settings by an overlay's name, as in `overlays: {cpu: {model: ...}}`.")
    return overlays
