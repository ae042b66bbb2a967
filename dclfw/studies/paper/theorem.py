"""Theorem 2.4 on a graph that is small enough to solve: the probe's error beside its bound."""

from pathlib import Path

import torch

from dclfw import graph
from dclfw.base.files import place_for, write_csv
from dclfw.config.request import Request
from dclfw.core import geometry
from dclfw.engine.arguments import only_options
from dclfw.engine.results import Result
from dclfw.options.studies import TheoremOptions
from dclfw.reports.formatting import as_text
from dclfw.studies.findings import findings

_SIDE = 12  # of a view, in patches
_K = 12
_WINDOWS = (3, 5, 7, 9, 11)
_DISK_CENTER = 4.5
_DISK_RADIUS = 4


def run(request: Request, directory: Path) -> Result:
    """Solve a graph of two images of a disk, with three views each. One pair in 20 joins the images."""
    only_options(request, TheoremOptions, "reproduce theorem")
    image_of_view = torch.tensor([0, 0, 0, 1, 1, 1])
    image_graph = torch.where(image_of_view[:, None] == image_of_view, 19.0, 1.0)
    cells = torch.cartesian_prod(torch.arange(_SIDE), torch.arange(_SIDE))
    on_disk = (cells - _DISK_CENTER).norm(dim=1) < _DISK_RADIUS
    labels = torch.where(on_disk, 1 + image_of_view[:, None], 0).flatten()  # each image's disk is a class of its own

    results = [_solve(image_graph, labels, window) for window in _WINDOWS]
    header = list(results[0])
    path = place_for(directory / "theorem.csv")
    write_csv(path, [header, *(result.values() for result in results)])
    table = [header, *([as_text(value) for value in result.values()] for result in results)]
    return findings({f"2 alpha / (1 - gamma_k1) with k = {_K}": table}, {"results": results}, [path])


def _solve(image_graph: torch.Tensor, labels: torch.Tensor, window: int) -> dict[str, float]:
    """Return the bound, its two terms and the probe's error when patches are paired within a window."""
    matrix = geometry.window((_SIDE, _SIDE), window // 2).float()
    adjacency = torch.kron(image_graph, matrix)
    alpha = graph.label_error(adjacency, labels)
    gamma = float(graph.kronecker_spectrum(image_graph, matrix)[_K])
    return {
        "window": window,
        "alpha": alpha,
        "gamma_k1": round(gamma, 12) + 0,  # so that a rounding error around 0 is not printed as -0
        "bound": graph.patch_bound(alpha, image_graph, matrix, _K),
        "probe_error": graph.probe_error(adjacency, labels, _K),
    }
