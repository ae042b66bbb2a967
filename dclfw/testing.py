"""The contract test for strategies. The built-in ones pass it, and a plugin's tests can call it."""

from collections.abc import Sequence

import torch

from dclfw import geometry
from dclfw.errors import UserError
from dclfw.strategies.base import PairStrategy
from dclfw.types import Patches, View

# A plain pair of crops, a mirrored pair, a pair that barely meets, and one that does not.
_CROPS = torch.tensor(
    [
        [(0.0, 0.0, 1.0, 1.0), (0.1, 0.0, 0.9, 0.8)],
        [(0.1, 0.2, 0.8, 0.9), (0.9, 0.1, 0.2, 0.7)],
        [(0.6, 0.0, 0.0, 0.6), (0.5, 0.5, 1.0, 1.0)],
        [(0.0, 0.0, 0.4, 0.4), (0.6, 0.6, 1.0, 1.0)],
    ]
)


def check_strategy(strategy: PairStrategy, grids: Sequence[tuple[int, int]] = ((4, 4), (3, 5))) -> None:
    """Raise ``AssertionError``, with the reason, unless ``strategy`` is fit for training.

    On each grid, B must have the right shape, be finite and non-negative and hold a pair. The strategy must leave its
    inputs alone, give the same B for the same inputs and seed, and pair an image alike in any batch, without which
    training on several devices would differ from training on one.
    """
    name = type(strategy).__name__
    if not isinstance(strategy, PairStrategy):
        raise AssertionError(f"Expected an instance of a PairStrategy subclass, not {strategy!r}.")
    for grid in grids:
        sides = _example(grid, strategy.aligned)
        weights = _weights(strategy, sides)
        _require(bool(weights.any()), f"{name} finds no pair at all on a {grid[0]} x {grid[1]} grid.")
        for used, fresh in zip(sides, _example(grid, strategy.aligned), strict=True):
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


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _weights(strategy: PairStrategy, sides: Sequence[Patches]) -> torch.Tensor:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        try:
            return strategy(*sides).weights()
        except UserError as error:
            raise AssertionError(str(error)) from error


def _example(grid: tuple[int, int], aligned: bool) -> list[Patches]:
    """Both sides of a batch, as the strategy's own sampler would give them."""
    generator = torch.Generator().manual_seed(0)
    count, patches = len(_CROPS), grid[0] * grid[1]
    common, meets = geometry.intersection(_CROPS[:, 0], _CROPS[:, 1])
    sides = []
    for crops in _CROPS.unbind(dim=1):
        view = View(torch.rand(count, 3, 8 * grid[0], 8 * grid[1], generator=generator), crops.clone())
        valid = (meets | (not aligned))[:, None].repeat(1, patches)
        boxes = geometry.cell_boxes(common if aligned else crops, grid)
        sides.append(Patches(torch.randn(count, patches, 16, generator=generator), boxes, valid, grid, view, 0.5))
    return sides


def _one_image(patches: Patches, image: int) -> Patches:
    assert patches.view is not None
    keep = slice(image, image + 1)
    view = View(patches.view.images[keep], patches.view.boxes[keep])
    return patches._replace(
        features=patches.features[keep], boxes=patches.boxes[keep], valid=patches.valid[keep], view=view
    )
