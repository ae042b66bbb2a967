"""Laying one thumbnail over another that is a little turned, zoomed or shifted, by Lucas and Kanade's method."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.data.related.likeness import FEWEST_DETAILS, blur_matrix, details
from dclfw.data.related.thumbnails import SIDE

_LEVELS = ((16, 3.0, 8), (32, 1.5, 6))  # from coarse to fine: the side, the blur in pixels, and the number of steps
_SURROUNDINGS = 2.5  # times that blur, within which the mean brightness is taken out
_MARGIN_NOISE = 0.1  # of an image's deviation
_MARGIN_BLURS = (0.7, 3.0)  # the first takes in the margin's edge, and the second spreads the picture over it
_DAMPING = 1e-2  # which lets a picture of stripes stay where it is
_MOST_DISTORTION = 0.35  # a turn by 15 degrees of a picture in 4:3
_LEAST_SHARED = 0.65  # of either picture; tiles that overlap by half are no copies


def aligned_overlap(first: Tensor, second: Tensor) -> Tensor:
    """Return the correlation (P,) of two images' details, once the second is laid over the first."""
    identity = torch.eye(2, 3)
    warp = identity.repeat(len(first), 1, 1)
    one, other = without_margins(first), without_margins(second)
    for side, blur, steps in _LEVELS:
        warp = _refined(warp, _outlines(one, side, blur), _outlines(other, side, blur), steps)
    moved, inside = _warped(second[:, None], warp)
    one, other = details(first) * inside, details(moved[:, 0]) * inside
    energy = (one.square().sum(dim=(1, 2)) * other.square().sum(dim=(1, 2))).sqrt()
    shared = inside.float().mean(dim=(1, 2)) * warp[:, :, :2].det().clamp(max=1)
    is_near = ((warp - identity).abs().amax(dim=(1, 2)) < _MOST_DISTORTION) & (shared > _LEAST_SHARED)
    return torch.where(is_near, (one * other).sum(dim=(1, 2)) / energy.clamp(min=FEWEST_DETAILS), 0)


def without_margins(gray: Tensor) -> Tensor:
    """Return thumbnails in which a black or white margin, as turning or shifting leaves it, has the shades near it."""
    is_extreme = (gray < gray.amin((1, 2), True) + _MARGIN_NOISE) | (gray > gray.amax((1, 2), True) - _MARGIN_NOISE)
    is_margin = torch.zeros_like(is_extreme)
    for axis in (1, 2):
        is_margin |= is_extreme.cumprod(axis).bool() | is_extreme.flip(axis).cumprod(axis).flip(axis).bool()
    is_margin &= is_margin.float().mean((1, 2), True) < 1 - _LEAST_SHARED  # more is a plain background
    edge, blur = blur_matrix(_MARGIN_BLURS[0]), blur_matrix(_MARGIN_BLURS[1])
    known = (edge @ is_margin.float() @ edge.T < 0.1).float()
    return torch.lerp((blur @ (gray * known) @ blur.T) / (blur @ known @ blur.T + 1e-6), gray, known)


def _outlines(gray: Tensor, side: int, blur: float) -> Tensor:
    """Return blurred images (P, side, side) from -1 to 1, in which no strong edge outweighs the rest."""
    fine, coarse = (F.avg_pool1d(blur_matrix(sigma).T, SIDE // side).T for sigma in (blur, _SURROUNDINGS * blur))
    band = fine @ gray @ fine.T - coarse @ gray @ coarse.T
    return torch.tanh(band / (2 * band.abs().mean(dim=(1, 2), keepdim=True) + 1e-6))


def _refined(warp: Tensor, first: Tensor, second: Tensor, steps: int) -> Tensor:
    """Improve affine maps (P, 2, 3) from the first images to the second ones by Gauss-Newton steps."""
    side = first.shape[-1]
    down, right = torch.gradient(second, spacing=2 / side, dim=(1, 2))
    layers = torch.stack([second, right, down], dim=1)
    places = F.pad(F.affine_grid(torch.eye(2, 3)[None], [1, 1, side, side], align_corners=False), (0, 1), value=1)
    places = places.view(-1, 3).T.contiguous()
    for _ in range(steps):
        moved, inside = _warped(layers, warp)
        errors = (first - moved[:, 0]).flatten(1)
        slopes = ((moved[:, 1:] * inside[:, None]).flatten(2)[:, :, None] * places).flatten(1, 2)  # (P, 6, pixels)
        curvature = slopes @ slopes.mT + _DAMPING * side**2 * torch.eye(6)
        warp = warp + torch.linalg.solve(curvature, slopes @ errors[..., None]).view(-1, 2, 3)
    return warp


def _warped(images: Tensor, warp: Tensor) -> tuple[Tensor, Tensor]:
    """Return images (P, C, H, W) under affine maps, and which of their pixels (P, H, W) come from within."""
    grid = F.affine_grid(warp, list(images.shape), align_corners=False)
    inside = (grid[..., 0].abs() < 1) & (grid[..., 1].abs() < 1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False), inside
