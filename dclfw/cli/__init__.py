"""The ``dclfw`` command, which parses flags, calls a command's function, prints and sets the exit status."""

import signal
import sys
from collections.abc import Sequence

from dclfw import __version__
from dclfw.base.errors import Stopped, UserError, did_you_mean
from dclfw.cli.help import help_of, overview
from dclfw.options.commands import COMMANDS

_MISTAKE = 2
_INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 2 for a mistake of the user's."""
    try:
        return _answer(sys.argv[1:] if argv is None else list(argv))
    except UserError as error:
        print(f"dclfw: error: {error}", file=sys.stderr)
        return _MISTAKE
    except Stopped as stop:
        return stop.status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except SystemExit as stop:  # a plugin's own
        return stop.code if isinstance(stop.code, int) else 1


def _answer(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print(overview())
        return 0
    name, *args = argv
    if name == "--version":
        print(f"dclfw {__version__}")
        return 0
    if name not in COMMANDS:
        raise UserError(f"There is no command '{name}'. {did_you_mean(name, COMMANDS)}")
    if "-h" in args or "--help" in args:
        print(help_of(name))
        return 0

    # Imported here, so that --help waits for no library.
    from dclfw.cli.dispatch import run
    from dclfw.engine.processes.apart import own_process

    if argv == sys.argv[1:]:  # this is the process's own command line, and not a call from a program
        own_process()
    return run(name, args)
