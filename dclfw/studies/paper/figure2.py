"""Figure 2: the circulant matrix, and one synthetic image at two noise levels."""

from pathlib import Path

from matplotlib.axes import Axes

from dclfw import graph
from dclfw.config.request import Request
from dclfw.core import geometry
from dclfw.data.synthetic import gaussian_mixture_images
from dclfw.engine.arguments import only_options
from dclfw.engine.results import Result
from dclfw.options.studies import Figure2Options
from dclfw.pictures.canvas import panels, save
from dclfw.pictures.pairs import displayable, draw_matrix
from dclfw.studies.findings import findings

_PATCHES = 8
_RADIUS = 1
_NOISES = (0.05, 0.5)
_BRIGHT = 0.45  # the gray level above which black ink is easier to read than white


def run(request: Request, directory: Path) -> Result:
    """Draw the figure, and compare the matrix's eigenvalues with Eq. 25."""
    only_options(request, Figure2Options, "reproduce figure2")
    figure, (matrix_axes, *image_axes) = panels(1 + len(_NOISES), 3.8, 3.8)
    matrix = geometry.window((1, _PATCHES), _RADIUS, circular=True)
    draw_matrix(matrix_axes, matrix)
    matrix_axes.set_title(f"Circulant B, m = {_PATCHES}, l = {_RADIUS}")
    for axes, noise in zip(image_axes, _NOISES, strict=True):
        _draw_labelled_image(axes, noise)
    path = save(figure, directory / "figure2.png")

    solved = graph.spectrum(matrix).tolist()
    closed_form = graph.circulant_spectrum(_PATCHES, _RADIUS).sort(descending=True).values.tolist()
    table = [["j", "eigensolver", "Eq. 25"]]
    for index in range(len(solved)):
        table.append([str(index + 1), f"{solved[index]:.4f}", f"{closed_form[index]:.4f}"])
    tables = {"The circulant matrix's eigenvalues": table}
    return findings(tables, {"eigenvalues": solved, "closed_form": closed_form}, [path])


def _draw_labelled_image(axes: Axes, noise: float) -> None:
    """Draw a synthetic image with each pixel's class written on it."""
    images, labels = gaussian_mixture_images(1, noise=noise)
    picture = displayable(images[0])
    axes.imshow(picture)
    _, rows, cols = labels.shape
    for row in range(rows):
        for col in range(cols):
            ink = "black" if picture[row, col].mean() > _BRIGHT else "white"
            axes.text(col, row, str(int(labels[0, row, col])), ha="center", va="center", fontsize=7, color=ink)
    axes.set(title=f"Noise {noise}, with labels", xticks=[], yticks=[])
