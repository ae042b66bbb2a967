"""Calling a function in a new Python process, which runs this module."""

import atexit
import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from dclfw.base.errors import Stopped, UserError, log

T = TypeVar("T")
RELAUNCHABLE = "DCLFW_RELAUNCHABLE"
"""The variable that holds a process's id if Lightning may start more ranks by running its command line again."""


class ProcessFailedError(RuntimeError):
    """A process ended without a result, and not for a mistake of the user's."""


def own_process() -> None:
    """Declare that this process runs nothing but one job of dclfw's."""
    os.environ[RELAUNCHABLE] = str(os.getpid())
    # Importing torch creates a million objects, which the collector would otherwise visit again and again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def can_relaunch() -> bool:
    """Tell whether Lightning may run this process's command line again. A caller's own program must run only once."""
    return os.environ.get(RELAUNCHABLE) == str(os.getpid())


def call_apart(call: Callable[[], T], log_path: Path | None = None, threads: int | None = None) -> T:
    """Return what ``call`` returns in a new process, or raise the ``UserError`` that it raises there.

    Args:
        call: The work. It may hold live objects and a notebook's classes, which the process gets copies of.
        log_path: A file for the process's output.
        threads: Its share of the cores if it runs beside others. If it runs alone, its output is shown too.
    """
    with tempfile.TemporaryDirectory() as folder, (log_path or Path(folder, "log")).open("w+b") as output:
        try:
            Path(folder, "call").write_bytes(pickle.dumps(sys.path) + cloudpickle.dumps(call))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise UserError(
                f"A live object cannot be copied to another process: {error}. Name it in a config."
            ) from error
        environment = {**({"OMP_NUM_THREADS": str(threads)} if threads else {}), **os.environ}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [sys.executable, "-m", __name__, folder]
        with subprocess.Popen(command, env=environment, **pipes) as process, _passing_signals(process):

            def copy_output() -> None:
                while chunk := process.stdout.read1():  # type: ignore[union-attr]
                    output.write(chunk)
                    output.flush()
                    if not threads:
                        sys.stderr.write(chunk.decode(errors="replace"))
                process.wait()

            try:
                copy_output()
            except KeyboardInterrupt:
                process.stdin.close()  # type: ignore[union-attr]
                copy_output()  # while it saves its checkpoint
                raise
        if not (answer := Path(folder, "answer")).is_file():
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ProcessFailedError(f"status {process.returncode}: {last_line or 'no output'}")
        if isinstance(result := pickle.loads(answer.read_bytes()), BaseException):
            raise result
        return result


@contextmanager
def _passing_signals(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Hand the signals that would end this process to the one that does the work, and stop once that has."""
    received: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        process.send_signal(number)

    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGUSR1", "SIGUSR2")]
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        yield
    if received:
        raise Stopped(128 + received[0], signal.Signals(received[0]).name)


def _stop_with_parent() -> None:
    os.read(0, 1)  # the parent closes this pipe when it is interrupted or ends, and never writes to it
    os.kill(os.getpid(), signal.SIGTERM)


def _main(folder: Path) -> int:
    own_process()
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    is_first = os.environ.get("LOCAL_RANK", "0") == "0"
    with (folder / "call").open("rb") as file:
        sys.path[:] = pickle.load(file)
        call = pickle.load(file)
    try:
        result, status = call(), 0
    except (UserError, Stopped) as error:
        result, status = error, getattr(error, "status", 2)
    except KeyboardInterrupt as error:
        result, status = error, 128 + signal.SIGINT
    if is_first or status == 2:
        (folder / "answer").write_bytes(cloudpickle.dumps(result))
    return status


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1])))
