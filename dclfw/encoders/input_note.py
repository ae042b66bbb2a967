"""The note in an export's preprocessing config, whose mean and std have a value range folded into them.

An encoder applies the value range first and then a mean and std for pixels from 0 to 1. The note holds those three, so
that dclfw reads the folder rightly by any name, also from a hub and without its record.
"""

import json
from typing import Any, NamedTuple

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import Values

_EXPLANATION = "The mean and std are for the files' own numbers, which are divided by 255 only if they have 8 bits. "
_MARK = "For dclfw: "


class InputNote(NamedTuple):
    """How numbers become pixels from 0 to 1, and the mean and std of those pixels."""

    values: Values
    mean: list[float]
    std: list[float]

    @classmethod
    def read(cls, text: Any) -> "InputNote | None":
        """Return the note in a config's description, or None if that is anything else."""
        if not isinstance(text, str) or _MARK not in text:
            return None
        try:
            note = json.loads(text.partition(_MARK)[2])
            return cls(Values.of(note["values"]), note["mean"], note["std"])
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"The description in the model's config is damaged ({error!r}). Export it again."
            ) from error

    def __str__(self) -> str:
        note = {"values": self.values.record(), "mean": self.mean, "std": self.std}
        return _EXPLANATION + _MARK + json.dumps(note)
