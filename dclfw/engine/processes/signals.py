"""What all of the engine's signal handlers need to know."""

import signal
import threading


def can_handle_signals() -> bool:
    """Tell whether this thread may set a signal's handler. Python allows that only in the main thread."""
    return threading.current_thread() is threading.main_thread()


def signals_named(*names: str) -> list[signal.Signals]:
    """Return those of the named signals that this platform has."""
    return [signal.Signals[name] for name in names if name in signal.Signals.__members__]


def status_after(number: int) -> int:
    """Return the exit status by which a shell reports that a signal has ended a process."""
    return 128 + number
