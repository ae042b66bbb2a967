"""``dclfw configs``."""

import argparse
import json
from collections.abc import Sequence

from dclfw.cli.recipes import find_config, recipes
from dclfw.files import read_text


def run(args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("dclfw configs", description="List the recipes that --config takes by name.")
    parser.add_argument("name", nargs="?", help="print this recipe, as a start for your own")
    parser.add_argument("--json", action="store_true", help="print the list as one JSON object")
    options = parser.parse_args(args)
    if options.name:
        print(read_text(find_config(options.name)), end="")
        return
    # A recipe's first line is a comment that says what it is.
    summaries = {name: read_text(path).partition("\n")[0].lstrip("# ") for name, path in recipes().items()}
    width = max(map(len, summaries))
    print(json.dumps(summaries) if options.json else "\n".join(f"{n:<{width}}  {s}" for n, s in summaries.items()))
