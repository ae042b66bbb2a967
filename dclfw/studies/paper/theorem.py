"""Theorem 2.4 on a graph that is small enough to solve: the probe's error beside its bound."""

from pathlib import Path

import torch

from dclfw import graph
from dclfw.base.files import write_csv
from dclfw.config.request import Request
from dclfw.core import geometry
from dclfw.engine.results import Result
from dclfw.reports.formatting import as_text
from dclfw.studies.findings import findings

_SIDE, _K = 12, 12


def run(request: Request, directory: Path) -> Result:
    """Solve a graph of two images of a disk, with three views each. One pair in 20 joins the images."""
    request.refuse_the_rest("reproduce theorem")
    image = torch.arange(6) // 3
    image_graph = torch.where(image[:, None] == image, 19.0, 1.0)
    cells = torch.cartesian_prod(*[torch.arange(_SIDE)] * 2)
    on_disk = (cells - 4.5).norm(dim=1) < 4
    labels = (on_disk * (1 + image[:, None])).flatten()
    results = []
    for size in (3, 5, 7, 9, 11):
        matrix = geometry.window((_SIDE, _SIDE), size // 2).float()
        adjacency = torch.kron(image_graph, matrix)
        alpha = graph.label_error(adjacency, labels)
        results.append(
            {
                "window": size,
                "alpha": alpha,
                "gamma_k1": round(float(graph.kronecker_spectrum(image_graph, matrix)[_K]), 12) + 0,
                "bound": graph.patch_bound(alpha, image_graph, matrix, _K),
                "probe_error": graph.probe_error(adjacency, labels, _K),
            }
        )
    write_csv(path := directory / "theorem.csv", [list(results[0]), *(result.values() for result in results)])
    table = [list(results[0]), *([as_text(value) for value in result.values()] for result in results)]
    return findings({f"2 alpha / (1 - gamma_k1) with k = {_K}": table}, {"results": results}, [path])
