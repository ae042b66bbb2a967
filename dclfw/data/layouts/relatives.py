"""What ``dclfw data`` reports of related images: the groups, and the copies that a set's own splits share."""

from typing import Any

import numpy as np

from dclfw.data.files.source import FileSource
from dclfw.data.layouts.base import Layout
from dclfw.data.related.across import shared_by
from dclfw.data.related.groups import relations_of


def relatives_in(layout: Layout) -> dict[str, Any]:
    """Return the groups among a set's training images before any hold-out, and its other splits' copies of them."""
    train = layout.images("train")
    assert train is not None
    groups, _, compared = relations_of(train)
    sizes = np.bincount(groups)
    largest = np.flatnonzero(groups == sizes.argmax())
    others = {split: source for split in ("val", "test") if (source := layout.images(split))}
    return {
        "images": len(train),
        "compared": compared,
        "groups": int((sizes > 1).sum()),
        "grouped_images": int(sizes[sizes > 1].sum()),
        "largest_group": len(largest),
        "example": [str(train.path(int(index))) for index in largest[[0, -1]]] if len(largest) > 1 else None,
        "copies": {split: _copies(source, train) for split, source in others.items()},
    }


def relative_lines(found: dict[str, Any]) -> list[str]:
    """Say in words what :func:`relatives_in` has found."""
    if found["groups"]:
        first, last = found["example"]
        line = (
            f"Related:  {found['grouped_images']} of {found['images']} images are in {found['groups']} group(s) of "
            f"frames, tiles or near-copies. The largest has {found['largest_group']}, from {first} to {last}."
        )
    else:
        line = "Related:  no frames of one clip, tiles of one scene or near-copies among the training images."
    if 0 < found["compared"] < found["images"]:
        line += f" A sample of {found['compared']} was compared."
    lines = [line]
    for split, copies in found["copies"].items():
        if copies["images"]:
            copy, original = copies["example"]
            lines.append(
                f"Copies:   {copies['images']} of {copies['compared']} {split} images are near-copies of training "
                f"images, as {copy} is of {original}."
            )
    return lines


def _copies(source: FileSource, train: FileSource) -> dict[str, Any]:
    """Count a source's near-copies of training images."""
    pairs = shared_by(train, source).pairs
    example = None
    if len(pairs):
        original, copy = pairs[0].tolist()
        example = [str(source.path(copy)), str(train.path(original))]
    return {"images": len(set(pairs[:, 1])), "compared": len(source), "example": example}
