"""What a strategy does: its matrix, its spectrum, and one patch with its positives."""

from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from dclfw.core import geometry
from dclfw.core.types import Pairs, Patches, View
from dclfw.pictures.canvas import BLUE, GRAY, GREEN, ORANGE, panels
from dclfw.pictures.matrix import shrunk

_ANCHOR_COLOR = "#f0e442"
_SHEET_SIDE = 2  # views, in the picture of positives in other images
_CELL_SHARE = 0.97
_FAINTEST = 0.02  # of a patch's largest weight. A positive with less is not drawn.
_COLORS_OF_POSITIVES = {"same label": GREEN, "other label": ORANGE, "no label": BLUE}


class AnchorExample(NamedTuple):
    """One anchor patch of one image, and its positives."""

    image: int
    patch: int
    positives: dict[str, Tensor]
    """The target patches' indices, by "same label", "other label" and "no label"."""
    strengths: Tensor
    """(M',), each target patch's weight as a share of the largest."""


def choose_example(pairs: Pairs, labels: Tensor | None) -> AnchorExample | None:
    """Return a patch near the middle of its view, with both right and wrong positives if any has them.

    ``labels`` (N, H, W) cover the whole source images. If no patch has a positive, the result is None.
    """
    pairs = pairs.unmixed()
    has_positives = pairs.degrees() > 0
    if not has_positives.any():
        return None
    anchor_labels = pairs.anchor.labels(labels)
    target_labels = pairs.target.labels(labels)
    centers = geometry.centers(pairs.anchor.boxes)
    off_center = (centers - centers.mean(dim=1, keepdim=True)).norm(dim=-1)
    # A distance is below 2, so having positives counts most, having both kinds next, and the place least.
    merit = 4 * has_positives + 2 * _has_right_and_wrong(pairs, anchor_labels, target_labels) - off_center
    image, patch = divmod(int(merit.argmax()), merit.shape[1])

    weights = pairs.of_anchors(patch, 1).weights()[image, 0]
    strengths = weights / weights.max()
    is_positive = strengths >= _FAINTEST
    label = anchor_labels[image, patch]
    is_labelled = (label != geometry.IGNORE) & (target_labels[image] != geometry.IGNORE)
    is_alike = target_labels[image] == label
    masks = {
        "same label": is_positive & is_labelled & is_alike,
        "other label": is_positive & is_labelled & ~is_alike,
        "no label": is_positive & ~is_labelled,
    }
    return AnchorExample(image, patch, {kind: mask.nonzero()[:, 0] for kind, mask in masks.items()}, strengths)


def _has_right_and_wrong(pairs: Pairs, anchor_labels: Tensor, target_labels: Tensor) -> Tensor:
    """Return (N, M): whether each anchor patch has both a positive of its own class and a positive of another."""
    classes = target_labels[target_labels != geometry.IGNORE].unique()
    reaches_class = pairs.spread((target_labels[..., None] == classes).float()) > 0
    is_of_class = anchor_labels[..., None] == classes
    return (reaches_class & is_of_class).any(dim=-1) & (reaches_class & ~is_of_class).any(dim=-1)


def strategy_figure(pairs: Pairs, labels: Tensor | None, spectrum: Tensor | None, k: int) -> Figure:
    """Return a figure of four panels: B and its spectrum, and below them one patch and that patch's positives."""
    figure, (matrix_axes, spectrum_axes, anchor_axes, target_axes) = panels(4, 2.9, 2.7, rows=2)
    example = choose_example(pairs, labels)
    image = 0 if example is None else example.image
    pairs = pairs.unmixed()
    draw_matrix(matrix_axes, pairs.matrix if pairs.matrix.is_sparse else pairs.weights()[image])
    draw_spectrum(spectrum_axes, spectrum, k, pairs.aligned)
    if pairs.spans_images and example is not None:
        _draw_across(anchor_axes, target_axes, pairs, example)
    else:
        draw_example(anchor_axes, target_axes, pairs, example)
    return figure


def draw_matrix(axes: Axes, matrix: Tensor) -> None:
    """Draw a dense or sparse B (M, M')."""
    rows, cols = matrix.shape
    extent = (-0.5, cols - 0.5, rows - 0.5, -0.5)
    axes.imshow(np.asarray(shrunk(matrix)), cmap="Blues", vmin=0, extent=extent, aspect="auto")
    axes.set_box_aspect(1)  # a pool is many times as wide as its anchors
    axes.locator_params(nbins=4)
    axes.set(title="Strategy matrix B", xlabel="target patch", ylabel="anchor patch")


def draw_spectrum(axes: Axes, spectrum: Tensor | None, k: int, aligned: bool) -> None:
    """Draw the descending values of a spectrum, and mark mu_{k+1}."""
    axes.set(title="Eigenvalues" if aligned else "Singular values", xlabel="j", ylabel=r"$\mu_j$")
    if spectrum is None:
        return
    axes.plot(range(1, len(spectrum) + 1), spectrum.cpu(), ".-", color=BLUE, markersize=3)
    if k < len(spectrum):
        axes.axvline(k + 1, color=GRAY, linestyle=":")
        axes.plot(k + 1, float(spectrum[k]), "o", color=ORANGE, label=rf"$\mu_{{{k + 1}}}$ = {spectrum[k]:.3f}")
        axes.legend(frameon=False)


def draw_example(first: Axes, second: Axes, pairs: Pairs, example: AnchorExample | None) -> None:
    """Draw the anchor's view with the patch on the ``first`` axes, and the target's with its positives."""
    image = 0 if example is None else example.image
    for axes, side, title in ((first, pairs.anchor, "A patch"), (second, pairs.target, "Its positives")):
        if side.view is not None:
            _show(axes, side.view, image, title)
        axes.set_axis_off()
        axes.set_title("No pair" if example is None else title)
    if example is None or pairs.anchor.view is None or pairs.target.view is None:
        return
    _outline(first, pairs.anchor.view, image, pairs.anchor.boxes[image, [example.patch]], _ANCHOR_COLOR, torch.ones(1))
    for kind, indices in example.positives.items():
        boxes = pairs.target.boxes[image, indices]
        _outline(second, pairs.target.view, image, boxes, _COLORS_OF_POSITIVES[kind], example.strengths[indices])
    _add_legend(second, example)


def _draw_across(first: Axes, second: Axes, pairs: Pairs, example: AnchorExample) -> None:
    """Draw an anchor's view with the patch, and a sheet of the views that hold most of its positives."""
    anchor_view, target_view = pairs.anchor.by_image.view, pairs.target.by_image.view
    first.set_axis_off()
    second.set_axis_off()
    if anchor_view is None or target_view is None:
        return
    image = int(_places_in_batch(pairs.anchor)[example.patch])
    _show(first, anchor_view, image, "A patch")
    _outline(first, anchor_view, image, pairs.anchor.boxes[0, [example.patch]], _ANCHOR_COLOR, torch.ones(1))

    image_of = _places_in_batch(pairs.target)
    counts = image_of[torch.cat(list(example.positives.values()))].bincount()
    holders = int(counts.count_nonzero())
    shown = counts.argsort(descending=True, stable=True)[: min(holders, _SHEET_SIDE**2)].tolist()
    second.set_title(f"Its positives, in {len(shown)} of {holders} images")
    for place, image in enumerate(shown):
        row, col = divmod(place, _SHEET_SIDE)
        side = 1 / _SHEET_SIDE
        cell = second.inset_axes((col * side, 1 - (row + 1) * side, _CELL_SHARE * side, _CELL_SHARE * side))
        _show(cell, target_view, image, "")
        for kind, indices in example.positives.items():
            own = indices[image_of[indices] == image]
            color = _COLORS_OF_POSITIVES[kind]
            _outline(cell, target_view, image, pairs.target.boxes[0, own], color, example.strengths[own])
    _add_legend(second, example)


def _places_in_batch(row: Patches) -> Tensor:
    """Return the place in the batch (P,) of the image that each patch of a monitor batch's row is from."""
    assert row.origin is not None
    image, cell = (row.origin.places >= 0).nonzero().unbind(dim=1)
    return image.new_zeros(row.valid.numel()).index_copy(0, row.origin.places[image, cell], image)


def _show(axes: Axes, view: View, image: int, title: str) -> None:
    axes.set_axis_off()
    axes.set_title(title)
    axes.imshow(displayable(view.images[image]).numpy(), extent=(0, 1, 1, 0), interpolation="nearest", alpha=0.6)
    axes.autoscale(False)


def _add_legend(axes: Axes, example: AnchorExample) -> None:
    kinds = [kind for kind, indices in example.positives.items() if len(indices)]
    handles = [Patch(color=_COLORS_OF_POSITIVES[kind], label=kind) for kind in kinds]
    axes.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False, fontsize="small")


def displayable(image: Tensor) -> Tensor:
    """Return an image (C, H, W) as (H, W, 3) from 0 to 1. Wider values are scaled, and unless C is 3 it is gray."""
    image = image.detach().float().cpu()
    low = min(0, float(image.min()))
    high = max(1, float(image.max()))
    if len(image) != 3:
        image = image.mean(dim=0).expand(3, -1, -1)
    return ((image - low) / (high - low)).clamp(0, 1).permute(1, 2, 0)


def _outline(axes: Axes, view: View, image: int, boxes: Tensor, color: str, strengths: Tensor) -> None:
    """Draw boxes (M, 4) of the source image where the view shows them, each as opaque as its strength (M,)."""
    if not len(boxes):
        return
    in_view = geometry.ordered(geometry.relative_to(boxes, view.boxes[image]))
    corners = in_view[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2).tolist()
    fills, edges = ([(color, opacity * strength) for strength in strengths.tolist()] for opacity in (0.5, 1))
    axes.add_collection(PolyCollection(corners, facecolors=fills, edgecolors=edges, linewidths=2), autolim=False)
