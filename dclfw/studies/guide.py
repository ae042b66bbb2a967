"""Which measures predict mIoU, over many short runs that differ in their pairs or in something else."""

from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer

from dclfw.callbacks.base import Diagnostic
from dclfw.config.request import Request
from dclfw.errors import UserError
from dclfw.files import write_csv
from dclfw.health import MIOU
from dclfw.metrics.dse import dse
from dclfw.reports.comparison import candidates_of
from dclfw.reports.prediction import DIRECTIONS, DSE, predictions
from dclfw.runs.results import Result
from dclfw.studies.candidates import plan, train
from dclfw.studies.reproducing import findings

_SETS: dict[str, dict[str, Any]] = {"camvid": {"data.ignore_index": 11}, "dubai": {}, "coco": {}}
_SHORT = {
    **{"vars.view": 96, "data.batch_size": 8, "data.epoch_size": 800, "trainer.max_epochs": 1},
    **{"data.views.crop.scale": [0.1, 0.4], "model.schedule.warmup_epochs": 0.1, "data.probe_images": 160},
    **{"pairs.reference": "facebook/dinov2-small", "trainer.callbacks": [{"class_path": f"{__name__}.DSEMonitor"}]},
    **{"trainer.num_sanity_val_steps": 0, "trainer.enable_checkpointing": False, "pictures.every_n_epochs": 0},
    "trainer.precision": "fastest",
}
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
_DSE_IMAGES = 64
_PER_PROCESS = 10  # a run takes little longer than importing the libraries


class DSEMonitor(Diagnostic):
    """Logs ``features/dse`` on the first 64 whole monitor images."""

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        rows: list[Any] = []
        for batch in trainer.datamodule.monitor_images():  # type: ignore[attr-defined]
            if len(rows) < _DSE_IMAGES:
                rows += module.feature_map(batch.views[0].images.to(module.device)).flatten(2).mT  # type: ignore[operator]
        self.publish(trainer, module, {DSE: dse(rows[:_DSE_IMAGES])})


def run(request: Request, directory: Path) -> Result:
    seeds, workers = request.take_count("seeds", 2), request.take_count("workers", 1)
    if (given := request.take("data.root", str)) is None:
        raise UserError("This study needs images with masks. Give their folder as --data.root DIR.")
    root = Path(given).expanduser()
    sets = {name: {"data.root": root / name, **own} for name, own in _SETS.items() if (root / name).is_dir()}
    short = Request(["folder", *request.configs], request.plugins, []).plus(_SHORT).plus(request.overrides)
    tables, data, rows, notes = {}, {}, [], []
    for name, images in (sets or {root.resolve().name: {"data.root": root}}).items():
        candidates = {variant: short.plus(images).plus(own) for variant, own in (PAIRS | OTHERS).items()}
        outcomes = train(plan(candidates, directory / name), directory / name, seeds, workers, _PER_PROCESS)
        rows += [[name, run.name, run.seed, *map(run.values.get, (MIOU, *DIRECTIONS)), run.error] for run in outcomes]
        notes += [f"{name}, {run.name}, seed {run.seed}, failed: {run.error}" for run in outcomes if run.error]
        finished = candidates_of(outcomes)
        parts = {"all variants": finished, "pairs only": [each for each in finished if each.name in PAIRS]}
        found = {part: predictions(chosen) for part, chosen in parts.items()}
        data[name] = {part: {key: value._asdict() for key, value in own.items()} for part, own in found.items()}
        for part, own in found.items():
            tables[f"{name}, {part}"] = [
                ["measure", "rows", "rho", "95% interval", "mIoU lost"],
                *(
                    [key, str(p.rows), f"{p.rho:+.2f}", f"{p.low:+.2f} to {p.high:+.2f}", f"{100 * p.lost:.1f}"]
                    for key, p in own.items()
                ),
            ]
    write_csv(directory / "results.csv", [["images", "variant", "seed", MIOU, *DIRECTIONS, "error"], *rows])
    return findings(tables, {"sets": data, "notes": notes}, [directory / "results.csv"], notes)
