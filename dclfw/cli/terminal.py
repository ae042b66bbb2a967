"""Results on standard output, and notes on standard error."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from tqdm import tqdm

from dclfw.base.errors import log
from dclfw.base.files import as_json
from dclfw.engine.results import Result
from dclfw.reports.terminal import print_table

_STDOUT = 1
_STDERR = 2


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)  # above the progress bar, not through it


@contextmanager
def notes() -> Iterator[None]:
    """Show dclfw's notes on standard error."""
    handler = _Handler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


@contextmanager
def results_only(wanted: bool) -> Iterator[None]:
    """For --json: send all that is printed in the block to standard error, whether by Python or by a library in C."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    original = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, _STDOUT)
        os.close(original)


def print_result(result: Result, json: bool) -> None:
    """Print a result as one JSON object, or as lines and tables."""
    if json:
        print(as_json(result.details))
        return
    for part in result.summary:
        if isinstance(part, str):
            print(part.removesuffix("\n"))
        else:
            print_table(part)
