"""Boxes, and reading feature maps and label maps under them.

A box is (x0, y0, x1, y1) in shares of the source image's width and height, so the whole image is (0, 0, 1, 1).
The box of a mirrored view has x0 > x1. Patch boxes are always ordered.
"""

import torch
from torch import Tensor

_CLASSES_AT_ONCE = 64
_POINTS = 32  # along each side of a box

IGNORE = -1
"""The label of pixels and patches that belong to no class."""


def ordered(boxes: Tensor) -> Tensor:
    """The same regions (..., 4) with x0 <= x1 and y0 <= y1."""
    first, second = boxes[..., :2], boxes[..., 2:]
    return torch.cat([torch.minimum(first, second), torch.maximum(first, second)], dim=-1)


def centers(boxes: Tensor) -> Tensor:
    """(..., 4) to (..., 2)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    """Width and height, (..., 4) to (..., 2). The width of a mirrored box is negative."""
    return boxes[..., 2:] - boxes[..., :2]


def intersection(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The ordered common box (..., 4), and whether it has any area (...)."""
    first, second = ordered(first), ordered(second)
    low = torch.maximum(first[..., :2], second[..., :2])
    high = torch.minimum(first[..., 2:], second[..., 2:])
    return torch.cat([low, torch.maximum(low, high)], dim=-1), (high > low).all(dim=-1)


def relative_to(boxes: Tensor, frame: Tensor) -> Tensor:
    """``boxes`` in shares of the view whose box is ``frame``. A mirrored frame gives mirrored boxes."""
    origin, size = frame[..., :2], sizes(frame)
    return torch.cat([(boxes[..., :2] - origin) / size, (boxes[..., 2:] - origin) / size], dim=-1)


def cell_boxes(boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    """Cut each box (N, 4) into a grid. Gives (N, rows * cols, 4), row by row from the box's (x0, y0) corner."""
    rows, cols = grid
    index = torch.arange(rows * cols, device=boxes.device)
    row, col = (index // cols).to(boxes.dtype), (index % cols).to(boxes.dtype)
    cells = torch.stack([col / cols, row / rows, (col + 1) / cols, (row + 1) / rows], dim=-1)
    return ordered(boxes[:, None, :2].repeat(1, 1, 2) + cells * sizes(boxes)[:, None].repeat(1, 1, 2))


def resample(maps: Tensor, boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    """RoIAlign with one box per image, in shares of the map: (N, D, H, W) to (N, D, rows, cols).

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


def _bilinear_weights(start: Tensor, end: Tensor, cells: int, length: int) -> Tensor:
    """(N, cells, length): each pixel's weight in each cell. Cells larger than a pixel average several samples."""
    samples = -(-length // cells)
    steps = (torch.arange(cells * samples, device=start.device) + 0.5) / (cells * samples)
    position = ((start[:, None] + steps * (end - start)[:, None]) * length - 0.5).clamp(0, length - 1)
    weights = (1 - (position[..., None] - torch.arange(length, device=start.device)).abs()).clamp(min=0)
    return weights.unflatten(1, (cells, samples)).mean(dim=2)


def majority_labels(labels: Tensor, boxes: Tensor) -> Tensor:
    """The label that covers most of each box: (N, H, W) and (N, M, 4) to (N, M). It may be ``IGNORE``."""
    result = []
    for image, regions in zip(labels, ordered(boxes).float(), strict=True):
        present = image.unique()
        down = _coverage(regions[:, 1], regions[:, 3], image.shape[0])
        across = _coverage(regions[:, 0], regions[:, 2], image.shape[1])
        with torch.autocast(labels.device.type, enabled=False):
            parts = present.split(_CLASSES_AT_ONCE)
            areas = torch.cat([((down @ (image == own[:, None, None]).float()) * across).sum(dim=-1) for own in parts])
        result.append(torch.where(areas.sum(dim=0) > 0, present[areas.argmax(dim=0)], IGNORE))
    return torch.stack(result).long()


def box_modes(maps: Tensor, boxes: Tensor) -> Tensor:
    """The most common integer at 32 x 32 points in each box: (N, H, W) and (N, M, 4) to (N, M).

    Unlike :func:`majority_labels`, it costs the same for any number of values and never waits for the device. A map
    that has no more than 16 x 16 pixels for each box is read at 16 x 16 points.
    """
    (height, width), regions = maps.shape[1:], ordered(boxes).float()
    points = _POINTS if 4 * height * width > _POINTS**2 * boxes.shape[1] else _POINTS // 2
    steps = (torch.arange(points, device=maps.device) + 0.5) / points
    rows, cols = (
        ((regions[..., axis, None] + steps * sizes(regions)[..., axis, None]) * length).long().clamp(0, length - 1)
        for axis, length in ((1, height), (0, width))
    )
    found = maps.flatten(1).gather(1, (rows[..., None] * width + cols[..., None, :]).flatten(1))
    return found.unflatten(1, (boxes.shape[1], -1)).mode(dim=2).values.long()


def segment_labels(labels: Tensor, crops: Tensor, pixels: Tensor, segments: Tensor) -> Tensor:
    """Return the commonest label (N, M) in each segment.

    Args:
        labels: (N, H, W), over the whole images.
        crops: (N, 4), the views' boxes.
        pixels: (N, h, w), the segment of each of the views' pixels.
        segments: (N, M), those that are asked for.
    """
    steps = (torch.arange(2 * _POINTS, device=labels.device) + 0.5) / (2 * _POINTS)

    def read(maps: Tensor, boxes: Tensor) -> Tensor:
        rows, cols = (
            (boxes[:, axis, None].lerp(boxes[:, axis + 2, None], steps) * length).long().clamp(0, length - 1)
            for axis, length in ((1, maps.shape[1]), (0, maps.shape[2]))
        )
        return maps.flatten(1).gather(1, (rows[..., None] * maps.shape[2] + cols[:, None]).flatten(1))

    found = read(labels, crops.float()).long()
    inside = read(pixels, steps.new_tensor([0, 0, 1, 1]).expand(len(pixels), 4))[:, None] == segments[..., None]
    classes = found.unique()
    best = (inside.float() @ (found[..., None] == classes).float()).max(dim=2)
    return classes[best.indices].masked_fill(best.values == 0, IGNORE)


def _coverage(start: Tensor, end: Tensor, length: int) -> Tensor:
    """(M, length): the share of each pixel that lies in each interval."""
    edge = torch.arange(length, device=start.device)
    return (torch.minimum(end[:, None] * length, edge + 1) - torch.maximum(start[:, None] * length, edge)).clamp(min=0)


def box_means(images: Tensor, boxes: Tensor) -> Tensor:
    """The mean pixel under each box, in shares of the image: (N, C, H, W) and (N, M, 4) to (N, M, C)."""
    regions = ordered(boxes).float().flatten(0, 1)
    down = _coverage(regions[:, 1], regions[:, 3], images.shape[2]).unflatten(0, boxes.shape[:2])
    across = _coverage(regions[:, 0], regions[:, 2], images.shape[3]).unflatten(0, boxes.shape[:2])
    with torch.autocast(images.device.type, enabled=False):
        sums = ((down[:, None] @ images.float()) * across[:, None]).sum(dim=-1).mT
    return sums / (down.sum(dim=-1) * across.sum(dim=-1)).clamp(min=1e-12)[..., None]


def window(grid: tuple[int, int], radius: int, circular: bool = False, device: torch.device | None = None) -> Tensor:
    """(M, M), True where two cells of the grid are at most ``radius`` rows and ``radius`` columns apart."""

    def band(length: int) -> Tensor:
        index = torch.arange(length, device=device)
        gap = (index[:, None] - index).abs()
        return (torch.minimum(gap, length - gap) if circular else gap) <= radius

    return torch.kron(band(grid[0]), band(grid[1]))
