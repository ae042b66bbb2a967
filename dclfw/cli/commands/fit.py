"""``dclfw fit``."""

from collections.abc import Sequence

from dclfw.cli import console
from dclfw.cli.flags import CONFIG_FLAGS, EVERY_KEY, parse_flags, wants_help

HELP = f"""\
usage: dclfw fit --config NAME|FILE [flags]

Train a recipe. The same command on the same --run_dir resumes it.

{CONFIG_FLAGS}
  --run_dir DIR               where the run is written (runs/<recipe>-<time>)
  --init_from MODEL           start the encoder from a run, an export, a timm name or another project's file
  --trainer.devices N         GPUs, or processes on a CPU
  --trainer.max_epochs N      the run's length
  --seed_everything N         the seed of the weights, the order and the augmentation (0)

{EVERY_KEY}"""


def run(args: Sequence[str]) -> None:
    if wants_help(args):
        print(HELP)
        return
    from dclfw.cli.fitting import fit
    from dclfw.cli.run import parse_experiment, run_dir_of
    from dclfw.reports.terminal import print_summary

    flags = parse_flags(args)
    experiment = parse_experiment(flags)
    with console.results_only("json" in flags.switches):
        finished = fit(experiment, run_dir_of(experiment, flags))
    if experiment.trainer.is_global_zero:
        print_summary(
            finished.metrics.history, finished.health.findings, finished.directory.path, "json" in flags.switches
        )
