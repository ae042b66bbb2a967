"""The values of ``--sweep``."""

import re
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.config.loading import KEYS

OF_THE_STRATEGY = "model.strategy."
"""What a key may leave out."""

_MOST_VALUES = 200
_RANGE = re.compile(r"[-+.\d][^,]*:[^,]*")  # unlike a MODEL such as untrained:resnet18
_FORM = "Write it as KEY=FIRST:LAST:STEP or KEY=A,B,C, such as --sweep size=1:27:2."


class Sweep(NamedTuple):
    """A dotted key, and the texts that it is set to in turn."""

    key: str
    texts: list[str]

    def values(self) -> list[float | str]:
        """Return the values as numbers if all of them are, and else as text."""
        try:
            return [int(text) if text.lstrip("-").isdecimal() else float(text) for text in self.texts]
        except ValueError:
            return list(self.texts)


def parse_sweep(text: str) -> Sweep:
    """Parse KEY=VALUES. A word that is no key of a config is an argument of the strategy. A range includes its end."""
    key, _, values = map(str.strip, text.partition("="))
    if not key or not values:
        raise UserError(f"--sweep {text} names no values. {_FORM}")
    key = key.replace(".init_args", "") if "." in key or key in KEYS else OF_THE_STRATEGY + key
    if not _RANGE.fullmatch(values):
        texts = _split(values)
        if not all(texts):
            raise UserError(f"--sweep {text} has an empty value. {_FORM}")
        return Sweep(key, texts)
    bounds = values.split(":")
    try:
        # Decimals, so that steps of 0.1 land on 0.3.
        first = Decimal(bounds[0])
        last = Decimal(bounds[1])
        step = Decimal(bounds[2] if len(bounds) > 2 else 1)
        count = int((last - first) / step) + 1 if step > 0 and last >= first else 0
    except (InvalidOperation, OverflowError, ValueError):
        raise UserError(f"--sweep {text} is not a range of numbers. {_FORM}") from None
    if not 0 < count <= _MOST_VALUES:
        raise UserError(f"--sweep {text} has {count} values, and must have 1 to {_MOST_VALUES}. {_FORM}")
    return Sweep(key, [str(first + index * step) for index in range(count)])


def _split(values: str) -> list[str]:
    """Split at the commas that stand outside all brackets, so that a value may be a list or a call."""
    texts = [""]
    depth = 0
    for character in values:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            texts.append("")
        else:
            texts[-1] += character
    return [text.strip() for text in texts]
