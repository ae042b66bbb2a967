"""Figure 2: the circulant matrix, and one synthetic image at two noise levels."""

from pathlib import Path

import torch

from dclfw import graph
from dclfw.config.request import Request
from dclfw.core import geometry
from dclfw.data.synthetic import gaussian_mixture_images
from dclfw.engine.results import Result
from dclfw.pictures.canvas import panels, save
from dclfw.pictures.pairs import displayable, draw_matrix
from dclfw.studies.findings import findings

_PATCHES, _RADIUS = 8, 1


def run(request: Request, directory: Path) -> Result:
    request.refuse_the_rest("reproduce figure2")
    figure, (first, *others) = panels(3, 3.8, 3.8)
    matrix = geometry.window((1, _PATCHES), _RADIUS, circular=True)
    draw_matrix(first, matrix)
    first.set_title(f"Circulant B, m = {_PATCHES}, l = {_RADIUS}")
    for axes, noise in zip(others, (0.05, 0.5), strict=True):
        images, labels = gaussian_mixture_images(1, noise=noise)
        picture = displayable(images[0])
        axes.imshow(picture)
        for row, col in torch.cartesian_prod(*map(torch.arange, labels.shape[1:])).tolist():
            ink = "black" if picture[row, col].mean() > 0.45 else "white"
            axes.text(col, row, int(labels[0, row, col]), ha="center", va="center", fontsize=7, color=ink)
        axes.set(title=f"Noise {noise}, with labels", xticks=[], yticks=[])

    solved = graph.spectrum(matrix).tolist()
    closed = graph.circulant_spectrum(_PATCHES, _RADIUS).sort(descending=True).values.tolist()
    rows = [[str(j), f"{a:.4f}", f"{b:.4f}"] for j, (a, b) in enumerate(zip(solved, closed, strict=True), start=1)]
    table = {"The circulant matrix's eigenvalues": [["j", "eigensolver", "Eq. 25"], *rows]}
    return findings(table, {"eigenvalues": solved, "closed_form": closed}, [save(figure, directory / "figure2.png")])
