"""The ``dclfw`` command, which parses flags, calls ``dclfw.runs``, prints and sets the exit status."""

import signal
import sys
from collections.abc import Sequence

from dclfw import __version__
from dclfw.base.errors import Stopped, UserError, did_you_mean
from dclfw.cli.usage import COMMANDS, help_of, overview


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 2 for a mistake of the user's."""
    name, *args = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if name in ("-h", "--help", "--version"):
            print(f"dclfw {__version__}" if name == "--version" else overview())
        elif name not in COMMANDS:
            raise UserError(f"There is no command '{name}'. {did_you_mean(name, COMMANDS)}")
        elif "-h" in args or "--help" in args:
            print(help_of(name))
        else:
            from dclfw.cli.commands import run
            from dclfw.engine.processes.apart import own_process

            if sys.argv[1:] == [name, *args]:
                own_process()
            return run(name, args)
    except UserError as error:
        print(f"dclfw: error: {error}", file=sys.stderr)
        return 2
    except (Stopped, KeyboardInterrupt) as stop:
        return getattr(stop, "status", 128 + signal.SIGINT)
    except SystemExit as stop:  # a plugin's own
        return stop.code if isinstance(stop.code, int) else 1
    return 0
