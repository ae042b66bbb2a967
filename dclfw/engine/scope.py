"""What makes a job safe to call from any program."""

import errno
import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dclfw.base.errors import Stopped, UserError, WriteError
from dclfw.engine import memory
from dclfw.engine.processes.signals import can_handle_signals, signals_named, status_after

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
    r".*`srun` command is available on your system but is not used",
    r".*this fit will run with no optimizer",
    r"Found \d+ module\(s\) in eval mode",  # a fit sets the training mode itself, so these are frozen
)
_CHATTER = (
    "💡",
    "You are using a CUDA device",
    "TPU available",
    "GPU available",
    "Seed set",
    "[rank:",
    "Restor",
    "`Trainer.fit` stopped",
)
_CHATTY_LOGGERS = ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.seed")
_SIGNALS = signals_named("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_NOT_ALLOWED = (errno.EACCES, errno.EPERM)
_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


@contextmanager
def job() -> Iterator[None]:
    """Hide what the user can do nothing about, turn exits into exceptions, and put back what Lightning changes."""
    with _quiet(), _keeping_signal_handlers(), _keeping_seed_variables(), _plain_exceptions():
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's notices, and the warnings that do not apply."""

    # Each job has a filter of its own, so that a job within another does not remove the outer one's.
    def is_news(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(_CHATTER)

    with ExitStack() as stack, warnings.catch_warnings():
        for message in _IRRELEVANT:
            warnings.filterwarnings("ignore", message)
        for logger in map(logging.getLogger, _CHATTY_LOGGERS):
            logger.addFilter(is_news)
            stack.callback(logger.removeFilter, is_news)
        yield


@contextmanager
def _keeping_signal_handlers() -> Iterator[None]:
    with ExitStack() as stack:
        if can_handle_signals():
            for number in _SIGNALS:
                handler = signal.getsignal(number) or signal.SIG_DFL  # None is a handler that Python did not set
                stack.callback(signal.signal, number, handler)
        yield


@contextmanager
def _keeping_seed_variables() -> Iterator[None]:
    before = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        for name in _SEED_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _plain_exceptions() -> Iterator[None]:
    """Let a job end only with the exceptions that its caller is promised."""
    try:
        yield
    except SystemExit as stop:  # Lightning's answer to Ctrl-C, and to a SIGTERM that no callback has handled
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        if type(stop).__name__ == "SIGTERMException":  # by name, so that a job without Lightning need not import it
            raise Stopped(status_after(signal.SIGTERM)) from None
        raise stop from None
    except Stopped as stop:
        if stop.status == status_after(signal.SIGINT):  # which must also end the caller's own loops
            raise KeyboardInterrupt(str(stop)) from None
        raise
    except UserError as error:
        error.args = (_own_words(error),)
        raise
    except OSError as error:
        if error.errno in _NOT_ALLOWED and error.filename:
            remedy = "Change its permissions or its folder's, or give another path."
            raise UserError(f"Cannot use {error.filename}: {error.strerror}. {remedy}") from error
        if isinstance(error, WriteError) or error.errno in _CANNOT_WRITE:
            file = error.filename or "a file"
            remedy = "Make room or write elsewhere, and run the same command."
            raise UserError(f"Cannot write {file}: {error.strerror}. {remedy}") from error
        raise
    except (RuntimeError, MemoryError) as error:
        if memory.has_run_out(error):
            raise memory.refusal(error) from error
        raise


def _own_words(error: UserError) -> str:
    """Return an error's message as it was first raised.

    A ``DataLoader`` does not hand on its worker's error. It raises a new one of the same class, whose message is the
    worker's whole traceback, and which keeps nothing else of the first.
    """
    start_of_last_line = f"{type(error).__module__}.{type(error).__qualname__}: "
    return str(error).rpartition(start_of_last_line)[2].strip()
