"""``dclfw validate``."""

from collections.abc import Sequence

from dclfw.cli import console
from dclfw.cli.flags import CONFIG_FLAGS, EVERY_KEY, parse_flags, wants_help

HELP = f"""\
usage: dclfw validate --config NAME|FILE --ckpt_path FILE [flags]

Compute every diagnostic for a checkpoint. The config may differ from the checkpoint's, in its data or its strategy.

  --ckpt_path FILE            such as runs/a/checkpoints/last.ckpt
  --run_dir DIR               where the results are written (runs/<recipe>-validate-<time>)
  --json                      print the metrics as one JSON object
{CONFIG_FLAGS}

{EVERY_KEY}"""


def run(args: Sequence[str]) -> None:
    if wants_help(args):
        print(HELP)
        return
    from dclfw.cli.run import parse_experiment, run_dir_of
    from dclfw.cli.validating import validate
    from dclfw.reports.terminal import print_summary

    flags = parse_flags(args)
    experiment = parse_experiment(flags)
    with console.results_only("json" in flags.switches):
        finished = validate(experiment, run_dir_of(experiment, flags, "-validate"))
    if experiment.trainer.is_global_zero:
        print_summary(
            finished.metrics.history, finished.health.findings, finished.directory.path, "json" in flags.switches
        )
