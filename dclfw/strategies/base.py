"""The strategy plugin and its contract."""

import traceback
from collections.abc import Collection, Mapping
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from dclfw.base.errors import UserError, check_choice, log
from dclfw.core import rows, sparse
from dclfw.core.component import Component
from dclfw.core.types import Pairs, Patches
from dclfw.data.side.maps import SideMap
from dclfw.strategies import size

NO_COORDINATES = (
    "{} needs both views in the coordinates of one image, but data.partner takes the second from another. Use a "
    "strategy that does without, such as Nearest. Yours can say so with `needs_coordinates = False`."
)

Scope = Literal["image", "set"]

_BLOCK = 2**23  # entries of a set's B that a strategy is asked for at one time


class PairStrategy(Component, nn.Module):
    """Decides which patches are positive pairs. A subclass implements :meth:`matrix`.

    A strategy's parameters that are not frozen are trained through B, which must then be floating point.
    """

    scope: Scope = "image"
    """Whether pairs lie within an "image", or anywhere in the "set". For the set, each side is one row of many images'
    patches, all valid and each with its number in ``images``. A row of B may depend only on its anchor and the pool."""

    aligned: bool = True
    """Whether :meth:`matrix` takes index i to be the same region on both sides. Aligned strategies get their patches
    from the overlap of the two crops; the others get each view's own grid and should read ``boxes`` or ``features``."""

    leaves_negatives: ClassVar[bool] = True
    """False if every patch of an image is always a positive of every other."""

    needs_coordinates: bool = True
    """Whether the strategy relies on a box being the same place in both views. If so, it refuses different images."""

    checks_size: ClassVar[bool] = False
    """Whether :meth:`matrix` itself refuses to build a B that would not fit."""

    _shapes_tried: frozenset[tuple[int, ...]] = frozenset()
    _has_warned_of_no_gradient = False

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        check_choice(f"The scope of {cls.__name__}", cls.scope, ("image", "set"))
        if cls.scope == "set":
            cls.aligned = False
            cls.needs_coordinates = False

    @property
    def pairs_within_images(self) -> bool:
        """Whether some of the pairs are chosen image by image, so that a pool must hold the batch's patches."""
        return self.scope == "image"

    def check_pool(self, patches: int) -> None:
        """Refuse a pool of so many patches, if that is too few to choose from."""

    def wanted_maps(self, given: Collection[str]) -> Mapping[str, SideMap]:
        """Return any side maps that the data is to compute for this strategy, given the names of the data's maps."""
        return {}

    def matrix(self, anchor: Patches, target: Patches) -> Tensor:
        """Return B, where B_ij > 0 makes target patch j a positive of anchor patch i, with that weight.

        Args:
            anchor: The student's patches, with detached backbone features.
            target: The other side's patches, from the teacher if there is one.

        Returns:
            (M, M') if all images share it, dense or sparse, or else (N, M, M'). Boolean or non-negative. For the
            scope "set", ``anchor`` is a block of the anchors, ``target`` is the pool, and N is 1.
        """
        raise NotImplementedError("a strategy must define matrix(self, anchor, target)")

    def forward(self, anchor: Patches, target: Patches) -> Pairs:
        """Return the pairs of :meth:`matrix`, checked against the contract."""
        if self.scope == "set":
            return self._pairs_of_set(anchor, target)
        name = type(self).__name__
        are_whole_images = anchor.valid.shape[1] == target.valid.shape[1] == 1
        if self.needs_coordinates and not are_whole_images and not anchor.shares_coordinates(target):
            raise UserError(NO_COORDINATES.format(name))
        learns = torch.is_grad_enabled() and any(parameter.requires_grad for parameter in self.parameters())
        with torch.set_grad_enabled(learns), torch.autocast(anchor.features.device.type, enabled=False):
            self._check_size(anchor, target)
            returned = self._call_matrix(anchor, target)
        matrix = _checked(name, returned, anchor, target)
        if not learns:
            matrix = matrix.detach()
        elif not matrix.requires_grad:
            self._warn_of_no_gradient()
        if matrix.is_cpu or not self.training:  # looking at values would make a training step wait for its device
            _check_weights(name, matrix)
        matrix = matrix.to(anchor.features.device)
        if matrix.dim() == 3:
            matrix = matrix * (anchor.valid[:, :, None] & target.valid[:, None, :])
        return Pairs(anchor, target, matrix, self.aligned)

    @torch.no_grad()
    def _pairs_of_set(self, anchor: Patches, pool: Patches) -> Pairs:
        """Return the sparse B between two rows, from one call of :meth:`matrix` for each block of valid anchors."""
        name = type(self).__name__
        refuse_learning(self)
        if anchor.images is None or pool.images is None:
            raise UserError(
                f"{name} pairs patches across images, so it cannot be part of a strategy that works on each image "
                "alone. Use it by itself, or in a Mix."
            )
        anchors = anchor.valid[0].nonzero()[:, 0]
        targets = rows.offered_places(pool)
        offered = rows.at(pool, targets)
        blocks = anchors.split(max(1, _BLOCK // len(targets))) if len(anchors) and len(targets) else ()
        found = [(anchors[:0], targets[:0], offered.boxes.new_zeros(0))]
        for block in blocks:
            asked = rows.at(anchor, block)
            with torch.autocast(anchor.features.device.type, enabled=False):
                returned = _with_shape_of_b(name, self._call_matrix(asked, offered), asked, offered)
            entries = returned.to(anchors.device).to_sparse_coo().coalesce()
            _check_weights(name, entries)
            size.check_entries(name, len(entries.values()) * len(anchors) // len(block), len(targets), anchors.device)
            is_pair = entries.values() != 0
            row, col = entries.indices()[-2:, is_pair]
            weights = entries.values()[is_pair]
            found.append((block[row], targets[col], weights if weights.is_floating_point() else weights.float()))
        all_rows, all_cols, all_weights = map(torch.cat, zip(*found, strict=True))
        matrix = sparse.from_entries(all_rows, all_cols, all_weights, (anchor.valid.numel(), pool.valid.numel()))
        return Pairs(anchor, pool, matrix, aligned=False)

    def _call_matrix(self, anchor: Patches, target: Patches) -> object:
        """Call :meth:`matrix`, and turn a plugin's exception into a message that names the plugin's line."""
        try:
            return self.matrix(_detached(anchor), _detached(target))
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = frames[min(1, len(frames) - 1)]  # the first frame is this method's
            place = f"{frame.filename}:{frame.lineno}"
            raise UserError(
                f"Strategy {type(self).__name__} raised {type(error).__name__} at {place}: {error}"
            ) from error

    def _check_size(self, anchor: Patches, target: Patches) -> None:
        """Refuse patches whose B would not fit into memory. Each large shape costs one trial call."""
        shape = size.per_image_shape(anchor, target)
        if self.checks_size or shape in self._shapes_tried or size.fits(shape, anchor.valid.device):
            return
        size.check_by_trial(type(self).__name__, self.matrix, _detached(anchor), _detached(target))
        self._shapes_tried |= {shape}

    def _warn_of_no_gradient(self) -> None:
        if self._has_warned_of_no_gradient:
            return
        self._has_warned_of_no_gradient = True
        log.warning(
            "%s has parameters, but its B has no gradient, so they cannot learn. Return weights that change "
            "smoothly with them, or freeze them with requires_grad_(False).",
            type(self).__name__,
        )


def grid_of(strategy: PairStrategy, patches: Patches) -> tuple[int, int]:
    """Return the patches' grid, or say why the strategy cannot be used on patches without one."""
    if patches.grid is None:
        raise UserError(
            f"{type(strategy).__name__} needs patches on a grid, but this recipe's sampler gives an unordered set. "
            "Use a strategy that reads boxes or features, or Identity."
        )
    return patches.grid


def refuse_learning(strategy: PairStrategy) -> None:
    """Refuse a strategy of the set that has parameters to train, which a sparse B gives no gradient."""
    if any(parameter.requires_grad for parameter in strategy.parameters()):
        raise UserError(
            f"{type(strategy).__name__} has parameters, but pairs across images cannot be learned. Freeze them with "
            "requires_grad_(False)."
        )


def _detached(patches: Patches) -> Patches:
    """Return the patches as a strategy gets them: without a gradient, and in at least float32."""
    features = patches.features.detach()
    return patches._replace(features=features.to(torch.promote_types(features.dtype, torch.float32)))


def _with_shape_of_b(name: str, matrix: object, anchor: Patches, target: Patches) -> Tensor:
    """Return what the strategy ``name`` gave, if it is a tensor with the shape of a B."""
    if not isinstance(matrix, Tensor):
        raise UserError(f"Strategy {name} returned {type(matrix).__name__}. matrix() must return a torch.Tensor.")
    per_image = size.per_image_shape(anchor, target)
    if matrix.shape not in (per_image, per_image[1:]):
        raise UserError(
            f"Strategy {name} returned shape {tuple(matrix.shape)}. B must be (M, M') = {per_image[1:]} "
            f"or (N, M, M') = {per_image}."
        )
    return matrix


def _checked(name: str, returned: object, anchor: Patches, target: Patches) -> Tensor:
    """Return what the strategy ``name`` gave as a dense or a coalesced COO tensor, if it has the shape of a B."""
    matrix = _with_shape_of_b(name, returned, anchor, target)
    if matrix.layout == torch.strided:
        return matrix
    if matrix.dim() == 2 and not matrix.requires_grad:
        return matrix.to_sparse_coo().coalesce()
    size.check_fits(name, matrix.shape, anchor.valid.device)
    return matrix.to_dense()


def _check_weights(name: str, matrix: Tensor) -> None:
    """Refuse a B with weights that are not real, finite and non-negative."""
    if matrix.dtype == torch.bool:
        return
    values = matrix.values() if matrix.is_sparse else matrix
    if values.is_complex() or not values.isfinite().all():
        raise UserError(f"Strategy {name} returned NaN, infinite or complex weights. B must be real and finite.")
    if (values < 0).any():
        raise UserError(f"Strategy {name} returned negative weights. B must be Boolean or non-negative.")
