"""The version of what dclfw stores: configs, checkpoints, exports, heads and the records in a run's directory.

A change to any of them raises ``FORMAT``, and adds the step from the format before it to ``migrate``. The cache has a
version of its own.
"""

from dclfw.base.errors import UserError

FORMAT = 2


def check_format(found: object, origin: object) -> None:
    """Refuse a file whose format this release cannot read."""
    if type(found) is not int or found < 1:
        raise UserError(f"{origin} has no valid format number, but {found!r}. It is damaged, or it is not dclfw's.")
    if found > FORMAT:
        raise UserError(f"{origin} has format {found}, and this dclfw reads formats up to {FORMAT}. Upgrade dclfw.")
