"""The patches of many images as one row, which is how a strategy whose scope is the set sees them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dclfw.base import distributed
from dclfw.core import sparse
from dclfw.core.types import Origin, Pairs, Patches


def as_row(patches: Patches, chosen: Tensor | None = None) -> Patches:
    """Return a batch's patches (N, M) as one row (1, N * M), or only the m of each image in ``chosen`` (N, m).

    Images whose view does not know their ids are numbered from 0.
    """
    count, per_image = patches.valid.shape
    device = patches.valid.device
    ids = torch.arange(count, device=device) if patches.view is None or patches.view.ids is None else patches.view.ids
    everything = torch.arange(count * per_image, device=device)
    row = Patches(
        patches.features.flatten(0, 1)[None],
        patches.boxes.flatten(0, 1)[None],
        patches.valid.flatten()[None],
        progress=patches.progress,
        images=ids.repeat_interleave(per_image)[None],
    )
    if chosen is None:
        return row._replace(origin=Origin(patches, everything.view(count, per_image)))
    kept = everything.view(count, per_image).gather(1, chosen).flatten()
    places = torch.full_like(everything, -1).index_copy(0, kept, everything[: len(kept)])
    return at(row, kept)._replace(origin=Origin(patches, places.view(count, per_image)))


def at(row: Patches, places: Tensor) -> Patches:
    """Return the patches at some places (P,) of a row, as a row without an origin."""
    assert row.images is not None
    features, boxes, valid, images = (field[:, places] for field in (row.features, row.boxes, row.valid, row.images))
    return Patches(features, boxes, valid, progress=row.progress, images=images)


def joined(parts: Sequence[Patches]) -> Patches:
    """Return several rows as one without an origin. It has the first's progress."""
    return Patches(
        torch.cat([part.features for part in parts], dim=1),
        torch.cat([part.boxes for part in parts], dim=1),
        torch.cat([part.valid for part in parts], dim=1),
        progress=parts[0].progress,
        images=torch.cat([part.images for part in parts if part.images is not None], dim=1),
    )


def of_all_ranks(row: Patches) -> Patches:
    """Return the ranks' rows as one, in rank order and without an origin."""
    assert row.images is not None
    features, boxes, valid, images = (
        distributed.gather_rows(field[0])[None] for field in (row.features, row.boxes, row.valid.byte(), row.images)
    )
    return Patches(features, boxes, valid.bool(), progress=row.progress, images=images)


def offered_places(pool: Patches) -> Tensor:
    """Return the places of those patches of a pool that a strategy may choose from."""
    is_offered = pool.valid[0]
    if pool.origin is not None and pool.origin.offered is not None:
        is_offered = is_offered & pool.origin.offered
    return is_offered.nonzero()[:, 0]


def placed(within: Pairs, anchor: Patches, pool: Patches) -> Tensor:
    """Return the pairs within each image of a batch as a sparse B between two rows that hold that batch's patches."""
    assert anchor.origin is not None
    assert pool.origin is not None
    if within.matrix.dim() == 3:
        image, row, col = within.matrix.nonzero().unbind(dim=1)
        weights = within.matrix[image, row, col]
    else:
        count = len(within.anchor.valid)
        row, col, weights = (column.repeat(count) for column in sparse.entries(within.matrix))
        image = torch.arange(count, device=row.device).repeat_interleave(len(row) // count)
    rows, cols = anchor.origin.places[image, row], pool.origin.places[image, col]
    kept = (rows >= 0) & (cols >= 0) & within.anchor.valid[image, row] & within.target.valid[image, col]
    return sparse.from_entries(
        rows[kept], cols[kept], weights[kept].float(), (anchor.valid.numel(), pool.valid.numel())
    )


def block_diagonal(matrices: Tensor, count: int) -> Tensor:
    """Return each of ``count`` images' matrix, (M, M) or (N, M, M), as one sparse matrix over their row."""
    side = matrices.shape[-1]
    entries = matrices.expand(count, side, side).to_sparse()
    image, row, col = entries.indices()
    return sparse.from_entries(image * side + row, image * side + col, entries.values(), (count * side, count * side))
