"""MODEL and its flags, for the commands that read one."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dclfw.weights.load import Loaded


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a run directory, a checkpoint, an export, another project's file, a timm name, or untrained:NAME",
    )
    parser.add_argument("--checkpoint", choices=("last", "best"), default="last", help="which one of a run (last)")
    parser.add_argument("--teacher", action="store_true", help="take the teacher in place of the student")
    parser.add_argument("--arch", metavar="NAME", help="the timm architecture of a file that does not tell it")
    parser.add_argument(
        "--plugins", nargs="+", action="extend", default=[], metavar="FILE|MODULE", help="for an encoder of your own"
    )


def load_model(options: argparse.Namespace) -> "Loaded":
    from dclfw.cli.registry import load_plugins
    from dclfw.weights.load import load_encoder

    load_plugins(options.plugins)
    return load_encoder(options.model, arch=options.arch, checkpoint=options.checkpoint, teacher=options.teacher)
