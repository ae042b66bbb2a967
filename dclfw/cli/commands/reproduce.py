"""``dclfw reproduce``."""

import importlib
from collections.abc import Sequence

from dclfw.cli import console
from dclfw.cli.flags import parse_flags, wants_help
from dclfw.errors import UserError, did_you_mean

# Each is the module dclfw.cli.studies.<name>.
_STUDIES = {
    "table1": "accuracy by window and noise on the synthetic set; other flags change the `synthetic` recipe",
    "table3": "nine methods and windows on a folder with masks: --data.root DIR, and --config cpu on a laptop",
    "figure2": "the circulant matrix, and synthetic images with their labels",
    "figure3": "eigenvalues as random pairs are added",
    "theorem": "a linear probe's error beside Theorem 2.4's bound, on an explicit graph",
}
_LIST = "\n".join(f"  {name:<14} {summary}" for name, summary in _STUDIES.items())

HELP = f"""\
usage: dclfw reproduce STUDY [flags]

Redo a result of the paper. The same command on the same --run_dir resumes.

{_LIST}

  --run_dir DIR  where the results are written (runs/<study>)
  --seeds N      how many repeats (3 for table1, 2 for table3, 20 for figure3)
  --workers N    how many runs at once (one per core for table1, and 1 for table3)
  --json         print the results as one JSON object"""


def run(args: Sequence[str]) -> None:
    if wants_help(args):
        print(HELP)
        return
    study = args[0] if args else ""
    if study not in _STUDIES:
        raise UserError(f"reproduce needs the name of a study first, not '{study}'. {did_you_mean(study, _STUDIES)}")
    from dclfw.cli.run_dir import RunDir
    from dclfw.cli.studies.findings import print_findings

    flags = parse_flags(args[1:])
    directory = RunDir(str(flags.take("run_dir") or f"runs/{study}"), study)
    with directory.owned(), console.results_only("json" in flags.switches):
        findings = importlib.import_module(f"dclfw.cli.studies.{study}").run(flags, directory.path)
    print_findings(findings, "json" in flags.switches)
