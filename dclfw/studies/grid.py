"""The candidates of a comparison: its strategies or methods, crossed with the values of its sweeps."""

import math
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from dclfw.base.errors import UserError, log
from dclfw.config.experiment import Experiment
from dclfw.config.merge import flat
from dclfw.config.recipes import parse_value
from dclfw.config.request import Request
from dclfw.config.sweep import OF_THE_STRATEGY, Sweep

_MOST_CELLS = 500
_LOSS = "model.loss"
_NOT_SWEPT = {
    "seed_everything": "Give --seeds.",
    "run_dir": "Each run gets a folder within it.",
    "plugins": "Give all the files as --plugins.",
    "wandb": "All runs are one group.",
    "accept_changes": "It holds for all runs.",
}


class Cell(NamedTuple):
    """One candidate."""

    base: str
    """The name of its strategy or method. It is empty if the sweeps alone make the candidates."""
    request: Request
    swept: tuple[tuple[str, str], ...] = ()
    """The swept keys in their short form, each with the text of its value."""

    @property
    def name(self) -> str:
        """How tables call it. It stays the same when the grid grows."""
        return " ".join(filter(None, [self.base, *(f"{key}={text}" for key, text in self.swept)]))

    def with_value(self, key: str, text: str) -> "Cell":
        """Return this cell with one more swept value."""
        request = self.request.with_choice(key, parse_value(text))
        return Cell(self.base, request, (*self.swept, (key.removeprefix(OF_THE_STRATEGY), _plain(text))))


def grid(bases: Sequence[Cell], sweeps: Sequence[Sweep]) -> list[Cell]:
    """Return each of the ``bases`` with each combination of the values.

    A baseline whose class lacks a swept argument is there once, as long as another candidate has that argument.
    """
    _check(len(bases), sweeps)
    cells = list(bases)
    for key, texts in sorted(sweeps, key=_classes_first):
        lacking = [len(cells) > 1 and _lacks(cell, key) for cell in cells]
        crossed = []
        for cell, lacks in zip(cells, lacking, strict=True):
            if lacks and not all(lacking):
                log.info("%s has no %s, so it is not swept over that.", cell.name, key)
                crossed.append(cell)
            else:
                crossed += [cell.with_value(key, text) for text in texts]
        cells = crossed
    if repeated := _repeated([cell.name for cell in cells]):
        raise UserError(f"{repeated} is listed twice. Use --seeds for repeats.")
    return cells


def _check(bases: int, sweeps: Sequence[Sweep]) -> None:
    for sweep in sweeps:
        if remedy := _NOT_SWEPT.get(sweep.key.partition(".")[0]):
            raise UserError(f"{sweep.key} cannot be swept. {remedy}")
    if repeated := _repeated([sweep.key for sweep in sweeps]):
        raise UserError(f"{repeated} is swept twice. Give all of its values in one --sweep.")
    count = bases * math.prod(len(sweep.texts) for sweep in sweeps)
    if count > _MOST_CELLS:
        raise UserError(f"The grid has {count} candidates, and may have {_MOST_CELLS}. Sweep fewer values.")


def _classes_first(sweep: Sweep) -> tuple[int, bool, str]:
    """Return a sweep's place. A loss may decide the model's class, and so comes before the model's other arguments."""
    return sweep.key.count("."), sweep.key != _LOSS, sweep.key


def _repeated(names: Sequence[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _lacks(cell: Cell, key: str) -> bool:
    """Tell whether ``key`` would be an argument of a class that takes no such argument."""
    try:
        settings = flat(Experiment(cell.request).resolved())
    except UserError:  # the swept value may be what it needs, and any other mistake is reported later
        return False
    is_of_a_class = f"{key.rpartition('.')[0]}.class_path" in settings
    is_known = any(known == key or known.startswith(f"{key}.") for known in settings)
    return is_of_a_class and not is_known and key != _LOSS  # which a preset takes by becoming another


def _plain(text: str) -> str:
    """Return one spelling for all of a number's, so that 1e-3 and 0.001 are the same candidate."""
    try:
        return f"{Decimal(text).normalize():f}"
    except InvalidOperation:
        return text
