"""What the command writes to the terminal besides its results."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from dclfw.errors import UserError, log

# Advice from dependencies that does not apply to dclfw's loaders and modules.
_IRRELEVANT = (
    r".*does not have many workers",
    r".*Consider setting `persistent_workers=True`",
    r".*smaller than the logging interval",
    r".*Checkpoint directory .* exists and is not empty",
    r".*isinstance\(treespec, LeafSpec\)",
    r".*resuming from a checkpoint that ended before the epoch ended",
    r".*Grad strides do not match bucket view strides",
    r".*is not supported by the model summary",
)
_CHATTER = ("💡", "TPU available", "GPU available", "Seed set", "[rank:", "Restor", "`Trainer.fit` stopped")
_CHATTY_LOGGERS = ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.seed")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)  # above the progress bar, not through it


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_CHATTER)


@contextmanager
def tidy() -> Iterator[None]:
    """Show dclfw's notes on standard error, and hide what the user can do nothing about."""
    handler = _Handler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).addFilter(_is_news)
    try:
        with warnings.catch_warnings():
            for message in _IRRELEVANT:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
        for name in _CHATTY_LOGGERS:
            logging.getLogger(name).removeFilter(_is_news)


@contextmanager
def results_only(wanted: bool) -> Iterator[None]:
    """For --json: send all that is printed in the block to standard error, whether by Python or by a library in C."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def message_of(error: UserError) -> str:
    """The error's own words. A loader's worker process puts its traceback before them."""
    return re.split(r"dclfw\.errors\.\w+: ", str(error))[-1].strip()
