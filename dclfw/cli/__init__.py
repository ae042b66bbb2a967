"""The ``dclfw`` command."""

import importlib
import sys
from collections.abc import Sequence

from dclfw import __version__
from dclfw.cli import console
from dclfw.errors import UserError, did_you_mean

# Each is the module dclfw.cli.commands.<name>, with a function run(args).
_COMMANDS = {
    "fit": "train a recipe, or resume it",
    "validate": "compute every diagnostic for a checkpoint",
    "inspect": "judge a strategy without training",
    "compare": "train several strategies or methods, and say which to use",
    "reproduce": "redo a table or figure of the paper",
    "score": "measure any model on unlabelled images",
    "evaluate": "measure a backbone by segmentation or detection",
    "export": "write a backbone for timm, torchvision, detectron2 or ONNX",
    "dashboard": "create a W&B workspace for the runs",
    "plugins": "list the strategies and other parts, or describe one",
    "configs": "list the recipes",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 2 for a mistake of the user's."""
    args = list(sys.argv[1:] if argv is None else argv)
    if not args or args[0] in ("-h", "--help"):
        print(_usage())
        return 0
    if args[0] == "--version":
        print(f"dclfw {__version__}")
        return 0
    try:
        if args[0] not in _COMMANDS:
            raise UserError(f"There is no command '{args[0]}'. {did_you_mean(args[0], _COMMANDS)}")
        with console.tidy():
            importlib.import_module(f"dclfw.cli.commands.{args[0]}").run(args[1:])
    except UserError as error:
        print(f"dclfw: error: {console.message_of(error)}", file=sys.stderr)
        return 2
    except SystemExit as stop:  # argparse's help and errors, and Lightning's answer to a signal
        return stop.code if isinstance(stop.code, int) else 1
    return 0


def _usage() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, summary in _COMMANDS.items())
    return (
        "usage: dclfw COMMAND [flags]\n\nDense contrastive learning with pluggable positive-pair strategies.\n\n"
        f"commands:\n{commands}\n\nStart with `dclfw fit --config synthetic`. Each command has --help."
    )
