"""Which measures predict mIoU, over many short runs that differ in their pairs or in something else."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dclfw.base.files import place_for, write_csv
from dclfw.config.request import Request
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result, Table
from dclfw.metrics.health import AGREEMENT, MIOU
from dclfw.options.studies import GuideOptions
from dclfw.reports.comparison import Outcome, candidates_of
from dclfw.reports.ranking import DIRECTIONS, HARMLESS, predictions, table_of
from dclfw.studies.candidates import plan, works_of
from dclfw.studies.findings import findings
from dclfw.studies.grid import Cell
from dclfw.studies.kept_work import on_the_same_inputs
from dclfw.studies.measures.measuring import Measures

# The image sets that are looked for in data.root, each with the settings that it needs.
_SETS: dict[str, dict[str, Any]] = {"camvid": {"data.ignore_index": 11}, "dubai": {}, "coco": {}}
_SHORT = {
    "vars.view": 96,
    "data.batch_size": 8,
    "data.epoch_size": 800,
    "trainer.max_epochs": 1,
    "data.views.crop.scale": [0.1, 0.4],
    "model.schedule.warmup_epochs": 0.1,
    "trainer.precision": "fastest",
    "trainer.num_sanity_val_steps": 0,
    "probe.every_n_epochs": 0,
    "pictures.every_n_epochs": 0,
}
_COLUMNS = (MIOU, *DIRECTIONS, HARMLESS)
_WINDOWS = ("Identity", "Neighborhood(3)", "Neighborhood(5)", "Neighborhood(7)", "Distance")
_BY_CONTENT = ("Nearest", "TopK(4)", "LookAlike(5, Neighborhood(5))", "SameSegment")
_HELPER = "resnet18.a1_in1k"  # not the reference, which would make agreement circular
# The variants that differ in their pairs, and below them those that differ in something else.
PAIRS: dict[str, dict[str, Any]] = {
    **{name: {"model.strategy": name} for name in (*_WINDOWS, *_BY_CONTENT)},
    "filtered by a reference": {
        "model.strategy": "LookAlike(5, Neighborhood(5), by=reference)",
        "model.strategy.reference": {"name": _HELPER, "pretrained": True, "stride": 16},
    },
    "across images": {"model.strategy": "Nearest(mutual=true)", "data.partner": f"Retrieved('{_HELPER}')"},
}
OTHERS: dict[str, dict[str, Any]] = {
    "a tenth of the rate": {"model.optimizer.lr": 1.5e-3},
    "four times the rate": {"model.optimizer.lr": 6e-2},
    "AdamW": {"model.optimizer": "AdamW(lr=0.002)"},
    "mu 3": {"model.mu": 3},
    "mu 300": {"model.mu": 300},
    "InfoNCE": {"model": "InfoNCEContrast"},
    "negatives within an image": {"model.negatives": "image"},
    "strong color changes": {"data.views.crop.color": {"brightness": 0.8, "contrast": 0.8, "hue": 0.2, "gray": 0.2}},
    "small crops": {"data.views.crop.scale": [0.02, 0.06]},
}


def run(request: Request, directory: Path) -> Result:
    """Train and measure every variant on every image set, and correlate each measure with mIoU."""
    options, rest = split_options(request, GuideOptions)
    short = rest.on_top_of("folder", _SHORT)
    measures = {}
    plans = {}
    works = []
    for name, images in image_sets(Path(options.root).expanduser()).items():
        base = short.plus({**images, "pairs.reference": options.reference})
        candidates = {variant: base.plus(overrides) for variant, overrides in (PAIRS | OTHERS).items()}
        measures[name] = Measures(base, {AGREEMENT: options.reference})
        plans[name] = plan([Cell(*named) for named in candidates.items()], directory / name)
        works += works_of(plans[name], directory / name, options.seeds)
    with on_the_same_inputs(works, directory):
        outcomes_by_set = {
            name: measures[name].of_runs(plans[name], directory / name, options.seeds, options.workers)
            for name in plans
        }
    return _report(outcomes_by_set, directory / "results.csv")


def _report(outcomes_by_set: Mapping[str, Sequence[Outcome]], path: Path) -> Result:
    """Write a row for each run to ``path``, and return the tables of each image set."""
    tables: dict[str, Table] = {}
    correlations: dict[str, dict[str, Any]] = {}
    rows = []
    notes = []
    for name, outcomes in outcomes_by_set.items():
        for outcome in outcomes:
            rows.append([name, outcome.name, outcome.seed, *map(outcome.values.get, _COLUMNS), outcome.error])
            if outcome.error:
                notes.append(f"{name}, {outcome.name}, seed {outcome.seed}, failed: {outcome.error}")

        finished = candidates_of(outcomes)
        pairs_only = [candidate for candidate in finished if candidate.name in PAIRS]
        correlations[name] = {}
        for part, chosen in {"all variants": finished, "pairs only": pairs_only}.items():
            by_measure = predictions(chosen)
            correlations[name][part] = {key: prediction._asdict() for key, prediction in by_measure.items()}
            tables[f"{name}, {part}"] = table_of(by_measure)
    path = place_for(path)
    write_csv(path, [["images", "variant", "seed", *_COLUMNS, "error"], *rows])
    return findings(tables, {"sets": correlations, "notes": notes}, [path], notes)


def image_sets(root: Path) -> dict[str, dict[str, Any]]:
    """Return the overrides of each known set in ``root``, or else of ``root`` as the only set, by the set's name."""
    sets = {name: {"data.root": root / name, **settings} for name, settings in _SETS.items() if (root / name).is_dir()}
    if not sets:
        return {root.resolve().name: {"data.root": root}}
    return sets
