"""The figure of the trade-off along one parameter of a strategy."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from dclfw.pictures.canvas import BLUE, GREEN, ORANGE, panels


def lowest_bound(results: Sequence[Mapping[str, float]]) -> int | None:
    """Return the index of the result with the lowest finite bound, or None if no bound is finite."""
    finite = [index for index, result in enumerate(results) if math.isfinite(result["pairs/bound"])]
    return min(finite, key=lambda index: results[index]["pairs/bound"], default=None)


def sweep_figure(
    name: str, values: Sequence[float | str], results: Sequence[Mapping[str, float]], marked: int | None = None
) -> Figure:
    """Return a figure of alpha and mu_{k+1}, and beside it the bound, for the ``values`` of the parameter ``name``.

    The bound at the index ``marked`` is marked as the lowest.
    """
    figure, (parts, bound) = panels(2, 4.6)
    values = [value.replace("$", r"\$") if isinstance(value, str) else value for value in values]  # or it is math
    for axes, key, label, color in (
        (parts, "pairs/alpha", r"label error $\alpha$", ORANGE),
        (parts, "pairs/mu_k1", r"eigenvalue $\mu_{k+1}$", BLUE),
        (bound, "pairs/bound", r"$2\alpha\,/\,(1-\mu_{k+1})$", GREEN),
    ):
        axes.plot(values, [result[key] for result in results], "o-", color=color, label=label, markersize=4)
        axes.set_xlabel(name, parse_math=False)
    parts.set_title("The two sides of the trade-off")
    bound.sharex(parts)
    bound.set_title("The bound has no finite value" if lowest_bound(results) is None else "The bound")
    if marked is not None:
        lowest = results[marked]["pairs/bound"]
        bound.plot([values[marked]], [lowest], "k*", markersize=13, label=f"lowest: {lowest:.3f} at {values[marked]}")
    parts.legend(frameon=False)
    bound.legend(frameon=False)
    return figure
