"""What a strategy does: its matrix, its spectrum, and one patch with its positives."""

from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from dclfw.core import geometry
from dclfw.core.types import Pairs, View
from dclfw.pictures.canvas import BLUE, GRAY, GREEN, ORANGE, panels
from dclfw.pictures.matrix import shrunk

_ANCHOR = "#f0e442"
_VERDICTS = {"same label": GREEN, "other label": ORANGE, "no label": BLUE}


class AnchorExample(NamedTuple):
    """One anchor patch of one image, and its positives."""

    image: int
    patch: int
    positives: dict[str, Tensor]
    """The target patches' indices, by "same label", "other label" and "no label"."""


def choose_example(pairs: Pairs, labels: Tensor | None) -> AnchorExample | None:
    """A patch that has right and wrong positives if there is one, and else any, near the middle of its view."""
    pairs = pairs.unmixed()
    paired = pairs.degrees() > 0
    if not paired.any():
        return None
    anchor, target = pairs.anchor.labels(labels), pairs.target.labels(labels)
    classes = target[target != geometry.IGNORE].unique()
    reached, own = pairs.spread((target[..., None] == classes).float()) > 0, anchor[..., None] == classes
    centers = geometry.centers(pairs.anchor.boxes)
    off_center = (centers - centers.mean(dim=1, keepdim=True)).norm(dim=-1)
    score = 4 * paired + 2 * ((reached & own).any(dim=-1) & (reached & ~own).any(dim=-1)) - off_center
    image, patch = divmod(int(score.argmax()), score.shape[1])
    positive = pairs.of_anchors(patch, 1).weights()[image, 0] > 0
    known = positive & (anchor[image, patch] != geometry.IGNORE) & (target[image] != geometry.IGNORE)
    alike = target[image] == anchor[image, patch]
    masks = (known & alike, known & ~alike, positive & ~known)
    return AnchorExample(
        image, patch, {name: mask.nonzero()[:, 0] for name, mask in zip(_VERDICTS, masks, strict=True)}
    )


def strategy_figure(pairs: Pairs, labels: Tensor | None, spectrum: Tensor | None, k: int) -> Figure:
    figure, (matrix, values, first, second) = panels(4)
    example = choose_example(pairs, labels)
    pairs = pairs.unmixed()
    draw_matrix(matrix, pairs.matrix if pairs.matrix.is_sparse else pairs.weights()[example.image if example else 0])
    draw_spectrum(values, spectrum, k, pairs.aligned)
    draw_example(first, second, pairs, example)
    return figure


def draw_matrix(axes: Axes, matrix: Tensor) -> None:
    axes.imshow(shrunk(matrix), cmap="Blues", vmin=0, extent=(-0.5, matrix.shape[1] - 0.5, matrix.shape[0] - 0.5, -0.5))
    axes.set(title="Strategy matrix B", xlabel="target patch", ylabel="anchor patch")


def draw_spectrum(axes: Axes, spectrum: Tensor | None, k: int, aligned: bool) -> None:
    axes.set(title="Eigenvalues" if aligned else "Singular values", xlabel="j", ylabel=r"$\mu_j$")
    if spectrum is None:
        return
    axes.plot(range(1, len(spectrum) + 1), spectrum.cpu(), ".-", color=BLUE, markersize=3)
    if k < len(spectrum):
        axes.axvline(k + 1, color=GRAY, linestyle=":")
        axes.plot(k + 1, float(spectrum[k]), "o", color=ORANGE, label=rf"$\mu_{{{k + 1}}}$ = {spectrum[k]:.3f}")
        axes.legend(frameon=False)


def draw_example(first: Axes, second: Axes, pairs: Pairs, example: AnchorExample | None) -> None:
    """The anchor's view with the patch, and the target's view with its positives."""
    image = example.image if example else 0
    for axes, side, title in ((first, pairs.anchor, "A patch"), (second, pairs.target, "Its positives")):
        axes.set_axis_off()
        axes.set_title(title if example else "No pair")
        if side.view is not None:
            axes.imshow(displayable(side.view.images[image]), extent=(0, 1, 1, 0), interpolation="nearest", alpha=0.6)
            axes.autoscale(False)
    if example is None or pairs.anchor.view is None or pairs.target.view is None:
        return
    _outline(first, pairs.anchor.view, image, pairs.anchor.boxes[image, [example.patch]], _ANCHOR, None)
    for name, indices in example.positives.items():
        _outline(second, pairs.target.view, image, pairs.target.boxes[image, indices], _VERDICTS[name], name)
    second.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False, fontsize="small")


def displayable(image: Tensor) -> Tensor:
    """(C, H, W) to (H, W, 3) within [0, 1]. Wider values are scaled into that, and other channel counts are gray."""
    image = image.detach().float().cpu()
    low, high = min(0, float(image.min())), max(1, float(image.max()))
    image = image if len(image) == 3 else image.mean(dim=0).expand(3, -1, -1)
    return ((image - low) / (high - low)).clamp(0, 1).permute(1, 2, 0)


def _outline(axes: Axes, view: View, image: int, boxes: Tensor, color: str, label: str | None) -> None:
    for x0, y0, x1, y1 in geometry.ordered(geometry.relative_to(boxes, view.boxes[image])).tolist():
        axes.add_patch(
            Rectangle((x0, y0), x1 - x0, y1 - y0, facecolor=color + "80", edgecolor=color, linewidth=2, label=label)
        )
        label = None
