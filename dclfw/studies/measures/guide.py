"""Which measures predict mIoU, over many short runs that differ in their pairs or in something else."""

from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError
from dclfw.base.files import write_csv
from dclfw.config.request import Request
from dclfw.engine.results import Result, Table
from dclfw.metrics.health import AGREEMENT, MIOU
from dclfw.reports.comparison import candidates_of
from dclfw.reports.ranking import DIRECTIONS, HARMLESS, predictions, table_of
from dclfw.studies.findings import findings
from dclfw.studies.measures.measuring import Measures

_SETS: dict[str, dict[str, Any]] = {"camvid": {"data.ignore_index": 11}, "dubai": {}, "coco": {}}
_SHORT = {
    **{"vars.view": 96, "data.batch_size": 8, "data.epoch_size": 800, "trainer.max_epochs": 1},
    **{"data.views.crop.scale": [0.1, 0.4], "model.schedule.warmup_epochs": 0.1},
    "trainer.precision": "fastest",
    **{"trainer.num_sanity_val_steps": 0, "probe.every_n_epochs": 0, "pictures.every_n_epochs": 0},
}
_COLUMNS = (MIOU, *DIRECTIONS, HARMLESS)
_WINDOWS = ("Identity", "Neighborhood(3)", "Neighborhood(5)", "Neighborhood(7)", "Distance")
_BY_CONTENT = ("Nearest", "TopK(4)", "LookAlike(5, Neighborhood(5))", "SameSegment")
_HELPER = "resnet18.a1_in1k"  # not the reference, which would make agreement circular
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
    seeds, workers = request.take_count("seeds", 2), request.take_count("workers", 1)
    if (given := request.take("data.root", str)) is None:
        raise UserError("This study needs images with masks. Give their folder as --data.root DIR.")
    root = Path(given).expanduser()
    sets = {name: {"data.root": root / name, **own} for name, own in _SETS.items() if (root / name).is_dir()}
    reference = request.take("pairs.reference", str, "facebook/dinov2-small")
    short = Request(["folder", *request.configs], request.plugins, []).plus(_SHORT).plus(request.overrides)
    tables: dict[str, Table] = {}
    data, rows, notes = {}, [], []
    for name, images in (sets or {root.resolve().name: {"data.root": root}}).items():
        base = short.plus({**images, "pairs.reference": reference})
        candidates = {variant: base.plus(own) for variant, own in (PAIRS | OTHERS).items()}
        outcomes = Measures(base, {AGREEMENT: reference}).of_runs(candidates, directory / name, seeds, workers)
        rows += [[name, run.name, run.seed, *map(run.values.get, _COLUMNS), run.error] for run in outcomes]
        notes += [f"{name}, {run.name}, seed {run.seed}, failed: {run.error}" for run in outcomes if run.error]
        finished = candidates_of(outcomes)
        parts = {"all variants": finished, "pairs only": [each for each in finished if each.name in PAIRS]}
        found = {part: predictions(chosen) for part, chosen in parts.items()}
        data[name] = {part: {key: value._asdict() for key, value in own.items()} for part, own in found.items()}
        tables |= {f"{name}, {part}": table_of(own) for part, own in found.items()}
    write_csv(directory / "results.csv", [["images", "variant", "seed", *_COLUMNS, "error"], *rows])
    return findings(tables, {"sets": data, "notes": notes}, [directory / "results.csv"], notes)
