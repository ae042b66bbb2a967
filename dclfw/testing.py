"""The contract test for strategies. The built-in ones pass it, and a plugin's tests can call it."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dclfw.base.errors import UserError
from dclfw.core import geometry, rows
from dclfw.core.attention import Attention
from dclfw.core.types import Patches, View
from dclfw.data.side.maps import cut_map
from dclfw.strategies.base import NO_COORDINATES, PairStrategy
from dclfw.strategies.mix import Mix

# A plain pair of crops, a mirrored pair, a pair that barely meets, and one that does not.
_CROPS = torch.tensor(
    [
        [(0.0, 0.0, 1.0, 1.0), (0.1, 0.0, 0.9, 0.8)],
        [(0.1, 0.2, 0.8, 0.9), (0.9, 0.1, 0.2, 0.7)],
        [(0.6, 0.0, 0.0, 0.6), (0.5, 0.5, 1.0, 1.0)],
        [(0.0, 0.0, 0.4, 0.4), (0.6, 0.6, 1.0, 1.0)],
    ]
)
_PATCH_SIDE = 8  # in pixels
_FEATURE_WIDTH = 16
_SHARPNESS = 20
_ACROSS = torch.linspace(0, 1, 32).expand(32, -1)
_MAPS = {
    "segments": 1 + (_ACROSS > 0.4).long() + 2 * (_ACROSS.T > 0.6),
    "depth": 1 + _ACROSS.T,
    "flow": torch.stack([_ACROSS, _ACROSS.T]),
}


def check_strategy(
    strategy: PairStrategy,
    grids: Sequence[tuple[int, int]] = ((4, 4), (3, 5)),
    maps: Mapping[str, Tensor] | None = None,
) -> None:
    """Raise ``AssertionError``, with the reason, unless ``strategy`` is fit for training.

    On each grid, B must have the right shape, be finite and non-negative and hold a pair. The strategy must leave its
    inputs alone, give the same B for the same inputs and seed, and pair an image alike in any batch, without which
    training on several devices would differ from training on one. Each parameter must get a finite gradient. If the
    strategy says that it needs no shared coordinates, B must not change when a partner image's boxes are moved.

    With the scope "set", an anchor must get the same row of B among any other anchors, and so in any block and on any
    rank. Of a ``Mix``, each strategy is checked by itself.

    Args:
        strategy: The strategy to check.
        grids: The (rows, cols) to check it on.
        maps: An example of each side map that the strategy reads: integers (H, W), or floats (H, W) or (C, H, W). By
            default there are "segments", "depth" and "flow".
    """
    if not isinstance(strategy, PairStrategy):
        raise AssertionError(f"Expected an instance of a PairStrategy subclass, not {strategy!r}.")
    if isinstance(strategy, Mix):
        for part in strategy.strategies:
            check_strategy(part, grids, maps)
        return
    name = type(strategy).__name__
    maps = _maps_for(strategy, maps or {})
    for grid in grids:
        sides = _example(grid, strategy, maps)
        weights = _weights(strategy, sides)
        _require(bool(weights.any()), f"{name} finds no pair at all on a {grid[0]} x {grid[1]} grid.")
        for used, fresh in zip(sides, _example(grid, strategy, maps), strict=True):
            _require(_are_equal(used, fresh), f"{name} changes its inputs in place.")
        _require(
            torch.allclose(weights, _weights(strategy, sides)),
            f"{name} gives another B for the same inputs. Draw random numbers from torch's global generator.",
        )
        if strategy.scope == "set":
            _check_anchors_alone(strategy, sides, weights)
            continue
        _check_images_alone(strategy, sides, weights)
        _check_gradients(strategy, weights)
        _check_partners(strategy, sides)


def _check_images_alone(strategy: PairStrategy, sides: Sequence[Patches], weights: Tensor) -> None:
    """Require that each image, in a batch of its own, gets its part of the whole batch's ``weights``."""
    name = type(strategy).__name__
    for image in range(len(weights)):
        alone = _weights(strategy, [side.of_images(slice(image, image + 1)) for side in sides])
        _require(
            torch.allclose(weights[image], alone[0], atol=1e-5),
            f"{name} pairs an image differently in another batch, so results would depend on the device count.",
        )


def _check_anchors_alone(strategy: PairStrategy, sides: Sequence[Patches], weights: Tensor) -> None:
    """Require that a few anchors, in a block of their own, get their rows of ``weights``."""
    anchor, pool = sides
    order = torch.randperm(anchor.valid.numel(), generator=torch.Generator().manual_seed(0))
    for block in (order[:1], order[1:4], order[4:]):
        _require(
            torch.allclose(weights[:, block], _weights(strategy, (rows.at(anchor, block), pool)), atol=1e-5),
            f"{type(strategy).__name__} pairs an anchor differently among other anchors, so results would depend on "
            "the block size and the device count. A row of B may depend only on its anchor and the pool.",
        )


def _check_gradients(strategy: PairStrategy, weights: Tensor) -> None:
    """Require that ``weights`` give a finite gradient to each parameter that is not frozen."""
    total = weights.square().sum()
    for name, parameter in strategy.named_parameters():
        if not parameter.requires_grad:
            continue
        subject = f"{type(strategy).__name__}'s parameter {name}"
        gradient = None
        if total.requires_grad:
            (gradient,) = torch.autograd.grad(total, parameter, retain_graph=True, allow_unused=True)
        if gradient is None:
            raise AssertionError(
                f"{subject} gets no gradient. Return weights that change smoothly with it, or freeze it."
            )
        _require(bool(gradient.isfinite().all()), f"{subject} gets a gradient that is not finite.")


def _check_partners(strategy: PairStrategy, sides: Sequence[Patches]) -> None:
    """Require that a strategy which claims to need no shared coordinates ignores where a partner's boxes are."""
    if strategy.needs_coordinates:
        return
    anchor, target = sides
    assert target.view is not None
    view = target.view._replace(is_partner=True, own_coordinates=True)
    partner = target._replace(view=view)
    moved_partner = target._replace(boxes=target.boxes / 2, view=view._replace(boxes=view.boxes / 2))
    try:
        weights = _weights(strategy, (anchor, partner))
        moved_weights = _weights(strategy, (anchor, moved_partner))
    except AssertionError as error:
        if NO_COORDINATES.format("") in str(error):  # a part of the strategy refuses partners, which is safe too
            return
        raise
    name = type(strategy).__name__
    _require(
        not strategy.aligned and torch.allclose(weights, moved_weights, atol=1e-5),
        f"{name} has `needs_coordinates = False`, but it is aligned or compares the boxes of the two views.",
    )


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _are_equal(first: Patches, second: Patches) -> bool:
    return (
        torch.equal(first.features, second.features)
        and torch.equal(first.boxes, second.boxes)
        and torch.equal(first.valid, second.valid)
    )


def _weights(strategy: PairStrategy, sides: Sequence[Patches]) -> Tensor:
    """Return the strategy's dense B under a fixed seed. A refusal becomes a failed check."""
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        try:
            return strategy(*sides).weights()
        except UserError as error:
            raise AssertionError(str(error)) from error


def _attention_by_color(view: View) -> Attention:
    """Stand in for a ViT with two heads, whose patches attend to those of like and of unlike color."""
    cells = F.avg_pool2d(view.images, _PATCH_SIDE)
    colors = cells.flatten(2).mT
    distances = (colors[:, :, None] - colors[:, None]).norm(dim=-1)
    weights = torch.stack([-_SHARPNESS * distances, _SHARPNESS * distances], dim=1).softmax(dim=-1)
    return Attention(weights, weights.mean(dim=2), (cells.shape[2], cells.shape[3]))


def _maps_for(strategy: PairStrategy, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return whole side maps as the loader has them: the default ones, the given ones and any that are computed."""
    maps = {**_MAPS, **given}
    for part in strategy.modules():
        if isinstance(part, PairStrategy):
            maps |= dict.fromkeys(part.wanted_maps(maps), _MAPS["segments"])
    for name, pixels in maps.items():
        if pixels.is_floating_point():
            maps[name] = pixels.float().reshape(-1, *pixels.shape[-2:])
    return maps


def _example(grid: tuple[int, int], strategy: PairStrategy, maps: Mapping[str, Tensor]) -> list[Patches]:
    """Return both sides of a batch, as the strategy's own sampler would give them."""
    generator = torch.Generator().manual_seed(0)
    count = len(_CROPS)
    height, width = grid
    common, meets = geometry.intersection(_CROPS[:, 0], _CROPS[:, 1])
    sides = []
    for crops in _CROPS.unbind(dim=1):
        images = torch.rand(count, 3, _PATCH_SIDE * height, _PATCH_SIDE * width, generator=generator)
        view = _with_maps(View(images, crops.clone()), maps)
        features = torch.randn(count, height * width, _FEATURE_WIDTH, generator=generator)
        if strategy.aligned:
            boxes = geometry.cell_boxes(common, grid)
            valid = meets[:, None].repeat(1, height * width)
        else:
            boxes = geometry.cell_boxes(crops, grid)
            valid = torch.ones(count, height * width, dtype=torch.bool)
        sides.append(Patches(features, boxes, valid, grid, view, progress=0.5, attention_on=_attention_by_color))
    return [rows.as_row(side) for side in sides] if strategy.scope == "set" else sides


def _with_maps(view: View, maps: Mapping[str, Tensor]) -> View:
    """Return the view with each image's part of the whole ``maps``."""
    singles = [View(image, box) for image, box in zip(view.images, view.boxes, strict=True)]
    parts = {name: torch.stack([cut_map(whole, single) for single in singles]) for name, whole in maps.items()}
    return view._replace(maps=parts)
