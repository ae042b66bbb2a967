"""The version of what dclfw stores."""

from dclfw.base.errors import UserError

FORMAT = 1
"""The version of checkpoints, saved configs and run directories."""


def check_format(found: object, path: object) -> None:
    """Refuse data that a later release wrote."""
    if type(found) is not int or not 1 <= found <= FORMAT:
        raise UserError(f"{path} has format {found!r}, and this dclfw reads formats up to {FORMAT}. Upgrade dclfw.")
