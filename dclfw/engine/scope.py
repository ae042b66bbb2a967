"""What makes a job safe to call from any program."""

import logging
import os
import re
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dclfw.base.errors import Stopped, UserError
from dclfw.engine import memory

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
)
_CHATTER = ("💡", "TPU available", "GPU available", "Seed set", "[rank:", "Restor", "`Trainer.fit` stopped")
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")]
_CHATTY_LOGGERS = ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.seed")


@contextmanager
def job() -> Iterator[None]:
    """Hide what the user can do nothing about, turn exits into exceptions, and put back what Lightning changes."""

    def is_news(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(_CHATTER)

    with ExitStack() as stack, warnings.catch_warnings():
        for message in _IRRELEVANT:
            warnings.filterwarnings("ignore", message)
        for logger in map(logging.getLogger, _CHATTY_LOGGERS):
            logger.addFilter(is_news)
            stack.callback(logger.removeFilter, is_news)
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
        for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
            stack.callback(os.environ.update, {name: os.environ[name]} if name in os.environ else {})
            stack.callback(os.environ.pop, name, None)
        try:
            yield
        except SystemExit as stop:  # Lightning's answer to Ctrl-C, and to a SIGTERM that no callback has handled
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise Stopped(128 + signal.SIGTERM) if type(stop).__name__ == "SIGTERMException" else stop from None
        except Stopped as stop:
            if stop.status == 128 + signal.SIGINT:  # which must also end the caller's own loops
                raise KeyboardInterrupt(str(stop)) from None
            raise
        except UserError as error:  # a loader's worker process puts its traceback before the error's own words
            error.args = (re.split(r"dclfw\.base\.errors\.\w+: ", str(error))[-1].strip(),)
            raise
        except (RuntimeError, MemoryError) as error:
            if memory.has_run_out(error):
                raise memory.refusal(error) from error
            raise
