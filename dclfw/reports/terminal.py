"""Results on standard output."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from dclfw.callbacks.csv_logger import KEYS, History
from dclfw.reports.values import as_json, health_lines, summary_table


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print a header and rows. Cells are text, never markup."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(rows[0]):
        table.add_column(title, justify="right" if index else "left", no_wrap=True)
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)


def print_summary(history: History, findings: Mapping[str, str] | None, run_dir: Path, json: bool = False) -> None:
    """Print the last epoch's metrics, the health verdict, and where the run is."""
    if json:
        epoch = max(history, default=None)
        values = {} if epoch is None else history[epoch]
        print(as_json({**dict.fromkeys(KEYS), **values, "health": findings, "epoch": epoch, "run_dir": str(run_dir)}))
    else:
        print_table(summary_table(history))
        print(*health_lines(findings), f"The run is in {run_dir}", sep="\n")
