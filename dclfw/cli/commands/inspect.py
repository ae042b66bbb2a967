"""``dclfw inspect``."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dclfw.cli import console
from dclfw.cli.flags import CONFIG_FLAGS, EVERY_KEY, Flags, parse_flags, wants_help
from dclfw.cli.sweep import Sweep, parse_sweep

if TYPE_CHECKING:
    from dclfw.cli.inspecting import Inspection

HELP = f"""\
usage: dclfw inspect --config NAME|FILE [flags]

Judge a strategy without training: its pairs, components, mu_k1, and with masks alpha and the bound. Saves a figure.

{CONFIG_FLAGS}
  --sweep KEY=VALUES          compare values of any key: size=1:27:2, threshold=0.5,0.7,1 or data.noise=0.1,0.5
  --ckpt_path FILE            use trained weights, which matters to strategies that read features
  --run_dir DIR               where the figure is saved (runs/<recipe>-inspect-<time>)
  --json                      print the results as one JSON object

{EVERY_KEY}"""


def run(args: Sequence[str]) -> None:
    if wants_help(args):
        print(HELP)
        return
    from dclfw.reports.terminal import print_table
    from dclfw.reports.values import as_json, as_text

    flags = parse_flags(args)
    sweep = flags.take("sweep")
    result = _single(flags) if sweep is None else _swept(flags, parse_sweep(str(sweep)))
    if "json" in flags.switches:
        print(as_json(result))
        return
    if sweep is None:
        keys = [key for key in result if key.startswith("pairs/")]
        print_table([["metric", "value"], *([key, as_text(result[key])] for key in keys)])
    else:
        keys = [key for key in result["results"][0] if key.startswith("pairs/")]
        rows = [[str(row["value"]), *(as_text(row[key]) for key in keys)] for row in result["results"]]
        print_table([[result["sweep"], *(key.removeprefix("pairs/") for key in keys)], *rows])
        if result["best"] is not None:
            print(f"The bound is lowest at {result['sweep']} = {result['best']}.")
    print(*result["notes"], f"The figure is {result['figure']}", sep="\n")


def _single(flags: Flags) -> dict[str, Any]:
    from dclfw.cli.inspecting import inspect
    from dclfw.cli.run import parse_experiment, run_dir_of
    from dclfw.pictures.canvas import save
    from dclfw.pictures.pairs import strategy_figure

    experiment = parse_experiment(flags)
    with console.results_only("json" in flags.switches):
        (inspection,) = inspect(experiment)
    values = inspection.values()
    figure = strategy_figure(*inspection.examples[0], inspection.spectrum(), round(values["pairs/k"]))
    path = save(figure, run_dir_of(experiment, flags, "-inspect").path / "inspect.png")
    return {**values, **_about([inspection], path)}


def _swept(flags: Flags, sweep: Sweep) -> dict[str, Any]:
    from dclfw.cli.inspecting import inspect
    from dclfw.cli.run import parse_experiment, run_dir_of
    from dclfw.component import from_spec
    from dclfw.pictures.canvas import save
    from dclfw.pictures.sweep import lowest_bound, sweep_figure

    experiments = [parse_experiment(flags.plus({sweep.key: text})) for text in sweep.texts]
    with console.results_only("json" in flags.switches):
        if sweep.key.startswith("model.strategy."):  # nothing else changes, so the images are encoded once
            strategies = [from_spec(each.resolved()["model"]["init_args"]["strategy"]) for each in experiments]
            inspections = inspect(experiments[0], strategies)
        else:
            inspections = [inspect(experiment)[0] for experiment in experiments]
    values, results = sweep.values(), [inspection.values() for inspection in inspections]
    path = save(
        sweep_figure(sweep.key, values, results), run_dir_of(experiments[0], flags, "-inspect").path / "sweep.png"
    )
    best = lowest_bound(results)
    rows = [{"value": value, **result} for value, result in zip(values, results, strict=True)]
    return {
        "sweep": sweep.key,
        "results": rows,
        "best": None if best is None else values[best],
        **_about(inspections, path),
    }


def _about(inspections: Sequence["Inspection"], figure: Path) -> dict[str, Any]:
    from dclfw.callbacks.pairs import NO_LABELS

    examples = [inspection.examples[0] for inspection in inspections]
    notes = []
    if examples[0][1] is None:
        notes.append(f"alpha and the bound are {NO_LABELS}")
    if any(math.isnan(inspection.values()["pairs/mu_k1"]) for inspection in inspections):
        notes.append("mu_k1 is undefined where no image has a pair, or where --pairs.k is not below the patch count.")
    if len(kinds := {pairs.aligned for pairs, _ in examples}) > 1:
        notes.append("These mix eigenvalues (aligned strategies) with singular values (unaligned): compare with care.")
    elif kinds == {False}:
        notes.append("The strategy is unaligned, so mu_k1 is a singular value of the bipartite graph.")
    return {"notes": notes, "figure": str(figure)}
