"""Boxes, and reading feature maps and label maps under them.

A box is (x0, y0, x1, y1) in shares of the source image's width and height, so the whole image is (0, 0, 1, 1).
The box of a mirrored view has x0 > x1. Patch boxes are always ordered.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_CLASSES_AT_ONCE = 64
_POINTS = 32  # at which a map is read, along each side of a patch's box
_VIEW_POINTS = 64  # and along each side of a whole view
_SPARSE_BELOW = 0.25  # the share of labelled pixels. Clicks and scribbles have far fewer, and full masks far more.

IGNORE = -1
"""The label of pixels and patches that belong to no class."""


def ordered(boxes: Tensor) -> Tensor:
    """Return the same regions (..., 4) with x0 <= x1 and y0 <= y1."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return torch.cat([torch.minimum(first, second), torch.maximum(first, second)], dim=-1)


def centers(boxes: Tensor) -> Tensor:
    """Return the centers (..., 2) of boxes (..., 4)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    """Return the widths and heights (..., 2) of boxes (..., 4). The width of a mirrored box is negative."""
    return boxes[..., 2:] - boxes[..., :2]


def intersection(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ordered common box (..., 4), and whether it has any area (...)."""
    first, second = ordered(first), ordered(second)
    low = torch.maximum(first[..., :2], second[..., :2])
    high = torch.minimum(first[..., 2:], second[..., 2:])
    return torch.cat([low, torch.maximum(low, high)], dim=-1), (high > low).all(dim=-1)


def relative_to(boxes: Tensor, frame: Tensor) -> Tensor:
    """Return ``boxes`` in shares of the view whose box is ``frame``. A mirrored frame gives mirrored boxes."""
    origin = frame[..., :2]
    size = sizes(frame)
    return torch.cat([(boxes[..., :2] - origin) / size, (boxes[..., 2:] - origin) / size], dim=-1)


def cell_boxes(boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    """Cut each box (N, 4) into a grid, and return the cells (N, rows * cols, 4) row by row from the (x0, y0) corner."""
    x0, y0, x1, y1 = boxes[..., None].unbind(dim=1)
    left, right = _intervals(x0, x1, grid[1])
    top, bottom = _intervals(y0, y1, grid[0])
    sides = torch.broadcast_tensors(left[:, None], top[..., None], right[:, None], bottom[..., None])
    return torch.stack(sides, dim=-1).flatten(1, 2)


def _intervals(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the lower and the upper ends (N, count) of equal parts of the way from ``start`` to ``end`` (N, 1)."""
    edges = start + torch.arange(count + 1, device=start.device, dtype=start.dtype) / count * (end - start)
    return torch.minimum(edges[:, :-1], edges[:, 1:]), torch.maximum(edges[:, :-1], edges[:, 1:])


def resample(maps: Tensor, boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    """Apply RoIAlign with one box per image, in shares of the map: (N, D, H, W) to (N, D, rows, cols).

    A mirrored box gives mirrored columns. Two small matrix products do the work, which unlike
    ``torchvision.ops.roi_align`` takes mirrored boxes and has a deterministic gradient.
    """
    height, width = maps.shape[-2:]
    dtype = torch.promote_types(maps.dtype, torch.float32)
    down = _bilinear_weights(boxes[:, 1], boxes[:, 3], grid[0], height).to(dtype)
    across = _bilinear_weights(boxes[:, 0], boxes[:, 2], grid[1], width).to(dtype)
    with torch.autocast(maps.device.type, enabled=False):
        # With the channels last, as encoders give them and heads take them, neither product has to copy its input.
        rows = (down @ maps.to(dtype).movedim(1, -1).flatten(2)).unflatten(2, (width, maps.shape[1]))
        if maps.shape[1] < grid[1]:  # as in a depth map, where repeating the weights for each row would cost more
            return torch.einsum("ncw,nrwd->ndrc", across, rows)
        return (across[:, None] @ rows).movedim(-1, 1)


def on_grid(maps: Tensor, grid: tuple[int, int]) -> Tensor:
    """Return :func:`resample` of the whole maps (N, D, H, W). Maps that are on this grid stay as they are."""
    if maps.shape[2:] == grid:
        return maps
    if maps.is_cpu and maps.shape[2] <= grid[0] and maps.shape[3] <= grid[1]:
        return F.interpolate(maps, grid, mode="bilinear")  # the same and faster, but on a GPU its gradient varies
    whole = torch.zeros(len(maps), 4, device=maps.device)
    whole[:, 2:] = 1
    return resample(maps, whole, grid)


def _bilinear_weights(start: Tensor, end: Tensor, cells: int, length: int) -> Tensor:
    """Return each pixel's weight in each cell (N, cells, length). Cells larger than a pixel average several samples."""
    samples = math.ceil(length / cells)
    steps = _midpoints(cells * samples, start.device)
    position = ((start[:, None] + steps * (end - start)[:, None]) * length - 0.5).clamp(0, length - 1)
    weights = (1 - (position[..., None] - torch.arange(length, device=start.device)).abs()).clamp(min=0)
    return weights.unflatten(1, (cells, samples)).mean(dim=2)


def _midpoints(count: int, device: torch.device) -> Tensor:
    """Return the centers of ``count`` equal parts of the interval from 0 to 1."""
    return (torch.arange(count, device=device) + 0.5) / count


def _pixel_indices(shares: Tensor, length: int) -> Tensor:
    """Return the pixel that each share of a side of ``length`` pixels falls into."""
    return (shares * length).long().clamp(0, length - 1)


def is_sparse(labels: Tensor) -> bool:
    """Tell whether an image's labels (H, W) are clicks or scribbles, and not a full mask."""
    return bool((labels != IGNORE).count_nonzero() < _SPARSE_BELOW * labels.numel())


def majority_labels(labels: Tensor, boxes: Tensor) -> Tensor:
    """Return the label that covers most of each box: (N, H, W) and (N, M, 4) to (N, M).

    It may be ``IGNORE``, but in an image with sparse labels only where a box holds no other.
    """
    majorities = []
    for image, regions in zip(labels, ordered(boxes).float(), strict=True):
        present = image.unique()
        areas = torch.cat([_class_areas(image, classes, regions) for classes in present.split(_CLASSES_AT_ONCE)])
        if is_sparse(image):
            areas[present == IGNORE] = 0
        majorities.append(torch.where(areas.sum(dim=0) > 0, present[areas.argmax(dim=0)], IGNORE))
    return torch.stack(majorities).long()


def _class_areas(labels: Tensor, classes: Tensor, boxes: Tensor) -> Tensor:
    """Return how many pixels (K, M) of each of K classes lie in each ordered box (M, 4), given labels (H, W)."""
    # The cells of a grid have only a few different rows and columns.
    rows, row_of_box = boxes[:, 1::2].unique(dim=0, return_inverse=True)
    cols, col_of_box = boxes[:, 0::2].unique(dim=0, return_inverse=True)
    down = _coverage(rows[:, 0], rows[:, 1], labels.shape[0])
    across = _coverage(cols[:, 0], cols[:, 1], labels.shape[1])
    is_of_class = (labels == classes[:, None, None]).float()
    with torch.autocast(labels.device.type, enabled=False):
        return (down @ is_of_class @ across.T)[:, row_of_box, col_of_box]


def box_modes(maps: Tensor, boxes: Tensor) -> Tensor:
    """Return the most common integer at 32 x 32 points in each box: (N, H, W) and (N, M, 4) to (N, M).

    Unlike :func:`majority_labels`, it costs the same for any number of values and never waits for the device. A map
    that has no more than 16 x 16 pixels for each box is read at 16 x 16 points.
    """
    height, width = maps.shape[1:]
    count = boxes.shape[1]
    is_coarse = height * width <= (_POINTS // 2) ** 2 * count
    steps = _midpoints(_POINTS // 2 if is_coarse else _POINTS, maps.device)
    x0, y0, x1, y1 = ordered(boxes).float()[..., None].unbind(dim=-2)
    rows = _pixel_indices(y0 + steps * (y1 - y0), height)
    cols = _pixel_indices(x0 + steps * (x1 - x0), width)
    values = _values_at(maps, rows, cols)
    return values.unflatten(1, (count, -1)).mode(dim=2).values.long()


def _values_at(maps: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """Read maps (N, H, W) at every crossing of ``rows`` and ``cols`` (N, ..., P), and return the values flat."""
    places = rows[..., None] * maps.shape[2] + cols[..., None, :]
    return maps.flatten(1).gather(1, places.flatten(1))


def segment_labels(labels: Tensor, crops: Tensor, pixels: Tensor, segments: Tensor) -> Tensor:
    """Return the commonest label (N, M) in each segment. Of sparse labels, every one counts and ``IGNORE`` does not.

    Args:
        labels: (N, H, W), over the whole images.
        crops: (N, 4), the views' boxes.
        pixels: (N, h, w), the segment of each of the views' pixels.
        segments: (N, M), the segments that are asked for.
    """
    steps = _midpoints(_VIEW_POINTS, labels.device)

    def read(maps: Tensor, boxes: Tensor) -> Tensor:
        x0, y0, x1, y1 = boxes[..., None].unbind(dim=1)
        rows = _pixel_indices(y0.lerp(y1, steps), maps.shape[1])
        cols = _pixel_indices(x0.lerp(x1, steps), maps.shape[2])
        return _values_at(maps, rows, cols)

    whole_views = steps.new_tensor([0, 0, 1, 1]).expand(len(pixels), 4)
    point_labels = read(labels, crops.float()).long()
    point_segments = read(pixels, whole_views)
    classes = point_labels.unique()
    is_in_segment = point_segments[:, None] == segments[..., None]
    is_of_class = point_labels[..., None] == classes
    best = (is_in_segment.float() @ is_of_class.float()).max(dim=2)
    commonest = classes[best.indices].masked_fill(best.values == 0, IGNORE)
    for image, own_labels in enumerate(labels):
        if is_sparse(own_labels):
            commonest[image] = _sparse_segment_labels(own_labels, crops[image].float(), pixels[image], segments[image])
    return commonest


def _sparse_segment_labels(labels: Tensor, crop: Tensor, pixels: Tensor, segments: Tensor) -> Tensor:
    """Return :func:`segment_labels` (M,) for one image, by finding the segment of each labelled pixel."""
    rows, cols = (labels != IGNORE).nonzero().unbind(dim=1)
    points = torch.stack([(cols + 0.5) / labels.shape[1], (rows + 0.5) / labels.shape[0]], dim=1)
    points = (points - crop[:2]) / sizes(crop)
    is_seen = ((points >= 0) & (points < 1)).all(dim=1)
    if not is_seen.any():
        return torch.full_like(segments, IGNORE, dtype=torch.long)
    across, down = points[is_seen].unbind(dim=1)
    point_segments = pixels[_pixel_indices(down, pixels.shape[0]), _pixel_indices(across, pixels.shape[1])]
    point_labels = labels[rows, cols][is_seen].long()
    classes = point_labels.unique()
    best = ((point_segments == segments[:, None]).float() @ (point_labels[:, None] == classes).float()).max(dim=1)
    return classes[best.indices].masked_fill(best.values == 0, IGNORE)


def _coverage(start: Tensor, end: Tensor, length: int) -> Tensor:
    """Return the share (M, length) of each pixel that lies in each of M intervals."""
    edge = torch.arange(length, device=start.device)
    return (torch.minimum(end[:, None] * length, edge + 1) - torch.maximum(start[:, None] * length, edge)).clamp(min=0)


def box_means(images: Tensor, boxes: Tensor) -> Tensor:
    """Return the mean pixel under each box, in shares of the image: (N, C, H, W) and (N, M, 4) to (N, M, C)."""
    regions = ordered(boxes).float().flatten(0, 1)
    down = _coverage(regions[:, 1], regions[:, 3], images.shape[2]).unflatten(0, boxes.shape[:2])
    across = _coverage(regions[:, 0], regions[:, 2], images.shape[3]).unflatten(0, boxes.shape[:2])
    with torch.autocast(images.device.type, enabled=False):
        sums = ((down[:, None] @ images.float()) * across[:, None]).sum(dim=-1).mT
    return sums / (down.sum(dim=-1) * across.sum(dim=-1)).clamp(min=1e-12)[..., None]


def map_means(maps: Tensor, boxes: Tensor) -> Tensor:
    """Return :func:`box_means` for maps that have few cells and many channels."""
    x0, y0, x1, y1 = ordered(boxes).float().flatten(0, 1).unbind(dim=1)
    weights = (_coverage(y0, y1, maps.shape[2])[:, :, None] * _coverage(x0, x1, maps.shape[3])[:, None]).flatten(1)
    weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
    return weights.unflatten(0, boxes.shape[:2]) @ maps.flatten(2).mT.float()


def window(grid: tuple[int, int], radius: int, circular: bool = False, device: torch.device | None = None) -> Tensor:
    """Return (M, M), True where two cells of the grid are at most ``radius`` rows and ``radius`` columns apart."""

    def band(length: int) -> Tensor:
        index = torch.arange(length, device=device)
        gap = (index[:, None] - index).abs()
        if circular:
            gap = torch.minimum(gap, length - gap)
        return gap <= radius

    return torch.kron(band(grid[0]), band(grid[1]))
