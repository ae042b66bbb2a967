"""Tables on standard output."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print a header and rows. Cells are text, never markup."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(rows[0]):
        table.add_column(title, justify="left" if index == 0 else "right", no_wrap=True)
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)
