"""Near-copies among thumbnails: recompressed, resized, brightened, slightly shifted or cropped, flipped or turned."""

from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.data.files.source import FileSource, Paths
from dclfw.data.related.alignment import aligned_overlap, without_margins
from dclfw.data.related.likeness import LEAST_OVERLAP, blur_matrix, is_plain, overlap
from dclfw.data.related.thumbnails import SIDE, Thumbnails, thumbnails_of

_ORIENTATIONS = 8
_SKETCH_SIDE = 8
_SKETCH_BLURS = (3.0, 10.0)  # the first lets a shift pass, and the second takes out the light's slope, which many share
_SKETCH_SHIFTS = (-5, 0, 5)  # in pixels; with those blurs, they cover shifts up to an eighth
_CANDIDATES = 4  # for each image; copies that are more than these are still joined through each other
_LEAST_SKETCH_COSINE = 0.7
_REACH = SIDE // 8
_LEAST_COPY_OVERLAP = 0.7  # copies of photographs reach it even after strong compression
_MOST_PLAIN_DIFFERENCE = 0.06  # of the span of a plain image's numbers
_AT_ONCE = 256
_ROWS_AT_ONCE = 64  # of cosines with every variant of every other image


def near_copies(thumbnails: Thumbnails, originals: int | None = None) -> np.ndarray:
    """Return pairs (P, 2) of an image's place and that of an earlier near-copy. Sketches propose, and details decide.

    With a number of ``originals``, only copies of the first so many images are sought, and only among the others.
    """
    found = [torch.zeros(0, 2, dtype=torch.long)]
    for chunk in _candidates(thumbnails.gray, originals).split(_AT_ONCE):
        for orientation in chunk[:, 2].unique().tolist():
            pairs = chunk[chunk[:, 2] == orientation, :2]
            first = Thumbnails(*(part[pairs[:, 0]] for part in thumbnails))
            second = Thumbnails(*(_turned(part[pairs[:, 1]], orientation) for part in thumbnails))
            found.append(pairs[are_copies(first, second)])
    return torch.cat(found).numpy()


def are_copies(first: Thumbnails, second: Thumbnails) -> Tensor:
    """Tell for pairs of thumbnails that lie the same way up whether they are near-copies."""
    one, other = first.gray.float(), second.gray.float()
    scores = overlap(one, other, _REACH)
    unsure = scores < _LEAST_COPY_OVERLAP
    if unsure.any():
        scores[unsure] = aligned_overlap(one[unsure], other[unsure])
    # Two shapes on a plain background match by chance, if they may be shifted and their colors do not count.
    are_equal = _are_equal(F.avg_pool2d(one, 2), F.avg_pool2d(other, 2)) & _are_equal(first.colors, second.colors)
    return torch.where(is_plain(one), are_equal, scores >= _LEAST_COPY_OVERLAP)


def show_the_same(first: Path, second: Path) -> bool:
    """Tell whether two files show one picture in the same place, if in other formats or bands. Unreadable ones do."""
    gray, colors = thumbnails_of(FileSource(Paths([first, second])), range(2))
    if not gray.flatten(1).any(dim=1).all():
        return bool(torch.allclose(colors[0], colors[1], rtol=0.05) or not colors.flatten(1).any(dim=1).all())
    is_equal = _are_equal(colors[:1], colors[1:])
    return bool(is_equal | (overlap(gray[:1], gray[1:], 0) > LEAST_OVERLAP))


def _candidates(gray: Tensor, originals: int | None) -> Tensor:
    """Return rows of two places and an orientation of the second, for each image's most similar earlier ones."""
    gray = torch.cat([without_margins(part.float()).half() for part in gray.split(_AT_ONCE)])
    sketches = _sketches(gray, 0, 0)
    shifted = [_sketches(gray, down, right) for down, right in product(_SKETCH_SHIFTS, repeat=2) if down or right]
    # Each variant is a sketch and an orientation. Only upright and mirrored copies are also sought shifted.
    variants = [*product([sketches], range(_ORIENTATIONS)), *product(shifted, range(2))]
    orientations = torch.tensor([orientation for _, orientation in variants])
    turned = F.normalize(torch.stack([_turned(*variant).flatten(1) for variant in variants], dim=1), dim=2)  # (N, V, D)
    rows = []
    for places in torch.arange(originals or 0, len(gray)).split(_ROWS_AT_ONCE):
        end = originals or int(places[-1]) + 1
        cosines = (turned[places, 0] @ turned[:end].flatten(0, 1).T).view(len(places), end, len(variants))
        if originals is None:
            cosines[:, int(places[0]) :].masked_fill_((places >= places[:, None])[..., None], 0)
        best, columns = cosines.flatten(1).topk(_CANDIDATES)
        others, variant = columns // len(variants), columns % len(variants)
        found = torch.stack([places[:, None].expand_as(columns), others, orientations[variant]], dim=2)
        rows.append(found[best >= _LEAST_SKETCH_COSINE])
    candidates = torch.cat(rows).unique(dim=0)
    return candidates[candidates[:, 2].argsort(stable=True)]


def _sketches(gray: Tensor, down: int, right: int) -> Tensor:
    """Return the coarse outlines of thumbnails that are shifted by so many pixels."""

    def matrices(shift: int) -> list[Tensor]:
        taken = (torch.arange(SIDE) - shift).clamp(0, SIDE - 1)
        return [F.adaptive_avg_pool1d(blur_matrix(sigma)[taken].T, _SKETCH_SIDE).T for sigma in _SKETCH_BLURS]

    (fine_rows, coarse_rows), (fine, coarse) = matrices(down), matrices(right)
    parts = (part.float() for part in gray.split(_AT_ONCE))
    return torch.cat([fine_rows @ part @ fine.T - coarse_rows @ part @ coarse.T for part in parts])


def _turned(images: Tensor, orientation: int) -> Tensor:
    """Return images in one of the eight orientations of a square."""
    return (images.flip(-1) if orientation % 2 else images).rot90(orientation // 2, (-2, -1))


def _are_equal(first: Tensor, second: Tensor) -> Tensor:
    """Tell whether two images differ nowhere by much, apart from their brightness and contrast. Blank ones do."""
    one, other = (F.normalize(rows - rows.mean(dim=1, keepdim=True)) for rows in (first.flatten(1), second.flatten(1)))
    span = one.amax(dim=1) - one.amin(dim=1)
    return (one - other).abs().amax(dim=1) < _MOST_PLAIN_DIFFERENCE * span
