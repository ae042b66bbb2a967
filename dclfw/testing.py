"""The contract test for strategies. The built-in ones pass it, and a plugin's tests can call it."""

from collections.abc import Mapping, Sequence

import torch

from dclfw.base.errors import UserError
from dclfw.core import geometry
from dclfw.core.types import Patches, View
from dclfw.data.side.maps import cut_map
from dclfw.strategies.base import NO_COORDINATES, PairStrategy
from dclfw.strategies.size import of_images

# A plain pair of crops, a mirrored pair, a pair that barely meets, and one that does not.
_CROPS = torch.tensor(
    [
        [(0.0, 0.0, 1.0, 1.0), (0.1, 0.0, 0.9, 0.8)],
        [(0.1, 0.2, 0.8, 0.9), (0.9, 0.1, 0.2, 0.7)],
        [(0.6, 0.0, 0.0, 0.6), (0.5, 0.5, 1.0, 1.0)],
        [(0.0, 0.0, 0.4, 0.4), (0.6, 0.6, 1.0, 1.0)],
    ]
)
_ACROSS = torch.linspace(0, 1, 32).expand(32, -1)
_MAPS = {
    "segments": 1 + (_ACROSS > 0.4).long() + 2 * (_ACROSS.T > 0.6),
    "depth": 1 + _ACROSS.T,
    "flow": torch.stack([_ACROSS, _ACROSS.T]),
}


def check_strategy(
    strategy: PairStrategy,
    grids: Sequence[tuple[int, int]] = ((4, 4), (3, 5)),
    maps: Mapping[str, torch.Tensor] | None = None,
) -> None:
    """Raise ``AssertionError``, with the reason, unless ``strategy`` is fit for training.

    On each grid, B must have the right shape, be finite and non-negative and hold a pair. The strategy must leave its
    inputs alone, give the same B for the same inputs and seed, and pair an image alike in any batch, without which
    training on several devices would differ from training on one. Each parameter must get a finite gradient. If it
    says that it needs no shared coordinates, B must not change when a partner image's boxes are moved.

    Args:
        strategy: What to check.
        grids: The (rows, cols) to check it on.
        maps: An example of each side map that it reads: integers (H, W), or floats (H, W) or (C, H, W). By default
            there are "segments", "depth" and "flow".
    """
    name = type(strategy).__name__
    if not isinstance(strategy, PairStrategy):
        raise AssertionError(f"Expected an instance of a PairStrategy subclass, not {strategy!r}.")
    maps = {**_MAPS, **(maps or {})}
    for part in (part for part in strategy.modules() if isinstance(part, PairStrategy)):
        maps |= dict.fromkeys(part.wanted_maps(maps), _MAPS["segments"])
    for grid in grids:
        sides = _example(grid, strategy.aligned, maps)
        weights = _weights(strategy, sides)
        _require(bool(weights.any()), f"{name} finds no pair at all on a {grid[0]} x {grid[1]} grid.")
        for used, fresh in zip(sides, _example(grid, strategy.aligned, maps), strict=True):
            unchanged = all(torch.equal(*tensors) for tensors in zip(used[:3], fresh[:3], strict=True))
            _require(unchanged, f"{name} changes its inputs in place.")
        _require(
            torch.allclose(weights, _weights(strategy, sides)),
            f"{name} gives another B for the same inputs. Draw random numbers from torch's global generator.",
        )
        for image in range(len(weights)):
            alone = _weights(strategy, [_one_image(side, image) for side in sides])
            _require(
                torch.allclose(weights[image], alone[0], atol=1e-5),
                f"{name} pairs an image differently in another batch, so results would depend on the device count.",
            )
        _check_gradients(strategy, weights)
        _check_partners(strategy, sides)


def _check_gradients(strategy: PairStrategy, weights: torch.Tensor) -> None:
    for name, parameter in strategy.named_parameters():
        if parameter.requires_grad:
            which, total = f"{type(strategy).__name__}'s parameter {name}", weights.square().sum()
            found = total.requires_grad and torch.autograd.grad(total, parameter, None, True, allow_unused=True)[0]
            _require(
                isinstance(found, torch.Tensor),
                f"{which} gets no gradient. Return weights that change smoothly with it, or freeze it.",
            )
            _require(bool(torch.as_tensor(found).isfinite().all()), f"{which} gets a gradient that is not finite.")


def _check_partners(strategy: PairStrategy, sides: Sequence[Patches]) -> None:
    if strategy.needs_coordinates:
        return
    name, (anchor, target) = type(strategy).__name__, sides
    assert target.view is not None
    view = target.view._replace(is_partner=True, own_coordinates=True)
    moved = target._replace(boxes=target.boxes / 2, view=view._replace(boxes=view.boxes / 2))
    try:
        weights = [_weights(strategy, (anchor, other)) for other in (target._replace(view=view), moved)]
    except AssertionError as error:
        if NO_COORDINATES.format("") in str(error):  # a part of it refuses, which is as good
            return
        raise
    _require(
        not strategy.aligned and torch.allclose(weights[0], weights[1], atol=1e-5),
        f"{name} has `needs_coordinates = False`, but it is aligned or compares the boxes of the two views.",
    )


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _weights(strategy: PairStrategy, sides: Sequence[Patches]) -> torch.Tensor:
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        try:
            return strategy(*sides).weights()
        except UserError as error:
            raise AssertionError(str(error)) from error


def _example(grid: tuple[int, int], aligned: bool, maps: Mapping[str, torch.Tensor]) -> list[Patches]:
    """Both sides of a batch, as the strategy's own sampler would give them."""
    generator = torch.Generator().manual_seed(0)
    count, patches = len(_CROPS), grid[0] * grid[1]
    common, meets = geometry.intersection(_CROPS[:, 0], _CROPS[:, 1])
    sides = []
    for crops in _CROPS.unbind(dim=1):
        view = View(torch.rand(count, 3, 8 * grid[0], 8 * grid[1], generator=generator), crops.clone())
        wholes = {name: x.float()[(None,) * (3 - x.dim())] if x.is_floating_point() else x for name, x in maps.items()}
        alone = [View(*parts) for parts in zip(view.images, view.boxes, strict=True)]
        view = view._replace(maps={name: torch.stack([cut_map(x, own) for own in alone]) for name, x in wholes.items()})
        valid = (meets | (not aligned))[:, None].repeat(1, patches)
        boxes = geometry.cell_boxes(common if aligned else crops, grid)
        sides.append(Patches(torch.randn(count, patches, 16, generator=generator), boxes, valid, grid, view, 0.5))
    return sides


def _one_image(patches: Patches, image: int) -> Patches:
    assert patches.view is not None
    keep = slice(image, image + 1)
    view = of_images(patches.view, keep)
    return patches._replace(
        features=patches.features[keep], boxes=patches.boxes[keep], valid=patches.valid[keep], view=view
    )
