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
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import cloudpickle

from dclfw.base.errors import Stopped, UserError, log
from dclfw.engine.processes.signals import can_handle_signals, signals_named, status_after

T = TypeVar("T")
RELAUNCHABLE = "DCLFW_RELAUNCHABLE"
"""The variable that holds a process's id if Lightning may start more ranks by running its command line again."""
_USER_ERROR_STATUS = 2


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


def call_apart(
    call: Callable[[], T], log_path: Path | None = None, threads: int | None = None, gpus: Sequence[str] = ()
) -> T:
    """Return what ``call`` returns in a new process, or raise the ``UserError`` that it raises there.

    Args:
        call: The work. It may hold live objects and a notebook's classes, which the process gets copies of.
        log_path: A file for the process's output.
        threads: The process's share of the cores if it runs beside others. If it runs alone, its output is shown too.
        gpus: The GPUs that it is to see, as CUDA_VISIBLE_DEVICES names them. By default, those of this process.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (log_path or folder / "log").open("a+b") as output:
            _write_call(folder / "call", call)
            status = _run_process(folder, output, threads, gpus)
            if not (folder / "answer").is_file():
                output.seek(0)
                last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ProcessFailedError(f"status {status}: {last_line or 'no output'}")
        result = pickle.loads((folder / "answer").read_bytes())
    if isinstance(result, BaseException):
        raise result
    return result


def _write_call(path: Path, call: Callable[[], object]) -> None:
    """Write two pickles: the search path, which the process needs to unpickle the call, and then the call."""
    try:
        path.write_bytes(pickle.dumps(sys.path) + cloudpickle.dumps(call))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise UserError(f"A live object cannot be copied to another process: {error}. Name it in a config.") from error


def _run_process(folder: Path, output: IO[bytes], threads: int | None, gpus: Sequence[str]) -> int:
    """Run this module on the call in ``folder``, copy all that it prints to ``output``, and return its exit status."""
    environment = dict(os.environ)
    if threads:
        environment.setdefault("OMP_NUM_THREADS", str(threads))
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    command = [sys.executable, "-m", __name__, str(folder)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process: Any = subprocess.Popen(command, env=environment, **pipes)

    def copy_output() -> None:
        while chunk := process.stdout.read1():
            output.write(chunk)
            output.flush()
            if not threads:
                sys.stderr.write(chunk.decode(errors="replace"))
        process.wait()

    with process, _passing_signals(process):
        try:
            copy_output()
        except KeyboardInterrupt:
            process.stdin.close()  # which tells the process to stop
            copy_output()  # while it saves its checkpoint
            raise
    return process.returncode


@contextmanager
def _passing_signals(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Hand the signals that would end this process to the one that does the work, and stop once that one has."""
    received: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        process.send_signal(number)

    with ExitStack() as stack:
        for number in signals_named("SIGTERM", "SIGUSR1", "SIGUSR2"):
            if can_handle_signals() and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, pass_on)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
    if received:
        raise Stopped(status_after(received[0]), signal.Signals(received[0]).name)


def _stop_with_parent() -> None:
    os.read(0, 1)  # the parent closes this pipe when it is interrupted or ends, and never writes to it
    os.kill(os.getpid(), signal.SIGTERM)


def _outcome_of(call: Callable[[], object]) -> tuple[object, int]:
    """Return the call's result, or the exception that the parent is to raise, and the exit status that goes with it."""
    try:
        return call(), 0
    except UserError as error:
        return error, _USER_ERROR_STATUS
    except Stopped as stop:
        return stop, stop.status
    except KeyboardInterrupt as interrupt:
        return interrupt, status_after(signal.SIGINT)


def _main(folder: Path) -> int:
    """Make the call in ``folder``, and leave the answer there. Lightning runs this again for each further rank."""
    own_process()
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    is_first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
    with (folder / "call").open("rb") as file:
        sys.path[:] = pickle.load(file)
        call = pickle.load(file)
    result, status = _outcome_of(call)
    if is_first_rank or status == _USER_ERROR_STATUS:  # a mistake may show on one rank alone
        (folder / "answer").write_bytes(cloudpickle.dumps(result))
    return status


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1])))
