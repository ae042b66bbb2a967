"""``dclfw compare``."""

from collections.abc import Sequence

from dclfw.cli import console
from dclfw.cli.flags import CONFIG_FLAGS, EVERY_KEY, parse_flags, wants_help
from dclfw.errors import UserError

HELP = f"""\
usage: dclfw compare --config NAME|FILE --strategies A B ... [flags]
       dclfw compare --methods A B ... [--config cpu] [flags]

Train several strategies or methods with one budget and the same seeds, and say which to use.
The same command on the same --run_dir resumes, and tries failed runs again.

  --strategies A B ...        such as Identity "Neighborhood(size=3)"
  --methods A B ...           recipes, such as pixpro densecl; --config and the flags apply on top of each
  --seeds N                   runs of each (3)
  --workers N                 runs at once (1)
  --run_dir DIR               where the runs, results.csv and report.html go (runs/compare-<time>)
  --json                      print the results as one JSON object
{CONFIG_FLAGS}

{EVERY_KEY}"""


def run(args: Sequence[str]) -> None:
    if wants_help(args):
        print(HELP)
        return
    flags = parse_flags(args, lists=("strategies", "methods"))
    strategies, methods = flags.take("strategies") or [], flags.take("methods") or []
    names = [*strategies, *methods]
    if bool(strategies) == bool(methods):
        raise UserError('Give either --strategies, such as Identity "Neighborhood(size=3)", or --methods.')
    if len(set(names)) < len(names):
        raise UserError(f"{max(names, key=names.count)} is listed twice. Use --seeds for repeats.")
    from dclfw.cli.comparing import compare
    from dclfw.cli.recipes import recipes
    from dclfw.cli.run_dir import RunDir
    from dclfw.cli.studies.findings import print_findings

    seeds, workers = flags.take_count("seeds", 3), flags.take_count("workers", 1)
    directory = RunDir(flags.take("run_dir"), "compare")
    candidates = {name: flags.plus({"model.strategy": name}) for name in strategies}
    for name in methods:
        recipe = f"methods/{name}" if f"methods/{name}" in recipes() else name
        candidates[name] = flags._replace(configs=[recipe, *flags.configs])
    with directory.owned(), console.results_only("json" in flags.switches):
        findings = compare(candidates, seeds, directory.path, workers)
    print_findings(findings, "json" in flags.switches)
