"""Keeping copies of a set's own validation or test images out of the images that are trained or fitted on."""

from typing import NamedTuple

import numpy as np

from dclfw.base.errors import UserError
from dclfw.data.related.across import shared_by
from dclfw.data.source import ImageSource, name_of


class Parting(NamedTuple):
    """What is done about the copies that two splits share."""

    left_out: np.ndarray
    """The indices of the training images that are not used."""
    is_same_set: bool = False
    """Whether the scored split is to be passed over, as it repeats most of the training images."""
    note: str | None = None
    """What the user is told."""


def parting_of(train: ImageSource, scored: ImageSource, split: str, use: str = "trained or fitted on") -> Parting:
    """Leave out the training images that ``scored`` has copies of. If those are most, pass over that ``split``.

    ``use`` says in the note what the images are left out of.
    """
    pairs, is_one_view = shared_by(train, scored)
    copies = np.unique(pairs[:, 0])
    none = copies[:0]
    if not len(copies):
        return Parting(none)
    copy, original = pairs[0].tolist()
    found = (
        f"{len(copies)} of the {len(train)} training images are copies or near-copies of {split} images, as "
        f"{name_of(train, copy)} is of {name_of(scored, original)}."
    )
    as_given = "--data.hold_out name uses the splits as they are."
    if 2 * len(copies) <= len(train):
        return Parting(copies, note=f"{found} They are not {use}. {as_given}")
    if is_one_view:
        return Parting(none, note=f"{found} They are too alike to be parted, so scores hold for these pictures only.")
    if len(train) == 1:
        if train.labelled and scored.labelled:
            raise UserError(f"{found} So a score would be too high. Add another training image. {as_given}")
        return Parting(none)
    return Parting(none, is_same_set=True, note=f"{found} So the {split} split is not used. {as_given}")
