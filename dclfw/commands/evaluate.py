"""Running one evaluation, and writing its results."""

import dataclasses
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Fabric

from dclfw.base import distributed
from dclfw.base.devices import accelerator_for
from dclfw.base.errors import UserError, log
from dclfw.base.files import as_json, replacing, write_csv, write_text
from dclfw.config.evaluation import evaluation_settings
from dclfw.config.experiment import dump, user_mistakes
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.files.skipped import Skipped
from dclfw.data.layouts.base import Benchmark
from dclfw.data.layouts.coco import pycocotools_masks
from dclfw.data.layouts.image_set import ImageSet
from dclfw.engine.arguments import live_data, model_loader
from dclfw.engine.processes.apart import call_apart
from dclfw.engine.processes.launching import Launch, plan_launch
from dclfw.engine.results import Result
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.evaluation.detection import evaluate_detection
from dclfw.evaluation.knn import evaluate_knn
from dclfw.evaluation.linear import evaluate_linear
from dclfw.evaluation.settings import Hardware, Settings
from dclfw.evaluation.task import TaskInputs, TaskScores
from dclfw.reports.formatting import as_text, defined, metric_table, printable
from dclfw.storage.format import FORMAT
from dclfw.weights.load import Model


@job()
def evaluate(
    model: Model,
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    config: Configs = (),
    task: str | None = None,
) -> Result:
    """Measure what the backbone of any MODEL is good for: the ``task`` "linear", "knn" or "detection".

    The images are ``overrides["data.root"]``, a live Dataset as "data.dataset", or a datamodule as "data". The files
    are named after the task, so that several tasks, and a training run, can share a directory.
    """
    request = Request.of(config, overrides, run_dir=run_dir, task=task)
    load, folder = model_loader(model, request), request.take("run_dir", str)
    data = live_data(request)
    settings = evaluation_settings(request)
    hardware, task = settings.trainer, settings.task
    directory = RunDir(folder, f"evaluate-{task}", (model, settings) if task == "detection" else None)
    images = ImageSet(settings.data)
    benchmark = _benchmark(settings, images, data)
    accelerator = accelerator_for(hardware.accelerator)
    launch = plan_launch(accelerator, hardware.devices, hardware.num_nodes)
    fabric = _fabric(accelerator, hardware, launch)
    if launch.apart:
        return call_apart(partial(evaluate, model, overrides, run_dir, config, task))
    loaded, (train, scored, split) = load(), benchmark
    fitted = settings.labels or len(train)
    if data is None:
        images.read((train, scored), loaded.encoder.values, loaded.encoder.in_channels)
    skipped = Skipped()
    work = TaskInputs(loaded.encoder, benchmark, settings, fabric, skipped)
    with directory.owned():
        fabric.launch()
        if fabric.is_global_zero:
            log.info("Loaded %s.", loaded.description)
            if data is None:
                images.announce()
            log.info("Fitting on %d images, and scoring on the %d of the %s split.", fitted, len(scored), split)
        if task == "detection":
            outcome = evaluate_detection(work, directory.path / "detector.pt")
        else:
            outcome = evaluate_linear(work) if task == "linear" else evaluate_knn(work)
        skipped.reasons = set(distributed.gather_lists(list(skipped.reasons)))
        skipped.check(len(train) + len(scored), settings.data.max_unreadable)
        details = {"task": task, "model": loaded.description, "split": split, "train_images": fitted}
        details |= {
            "images": outcome.images or len(scored),
            SKIPPED: len(skipped.reasons),
            **outcome.metrics,
            "classes": outcome.classes,
            "run_dir": str(directory.path),
        }
        if fabric.is_global_zero:
            _write(directory.path, settings, details, outcome)
    columns = [key for row in outcome.classes[:1] for key in row if key not in ("index", "name")]
    rows = [[printable(row["name"]), *(as_text(row[key]) for key in columns)] for row in outcome.classes]
    tables = [[["class", *columns], *rows]] * bool(rows) + [metric_table(outcome.metrics, split)]
    where = f"The results and a picture of predictions are in {directory.path}"
    return Result(directory.path, defined(outcome.metrics), details, [*tables, where])


def _benchmark(settings: Settings, images: ImageSet, live: Any) -> Benchmark:
    data, detection = settings.data, settings.task == "detection"
    if live is not None:
        if detection or not all(source.labelled for source in live.monitor_sources):
            raise UserError(
                "A live datamodule needs masks, and serves the tasks linear and knn. Give data.root instead."
            )
        return Benchmark(*live.monitor_sources, "val")  # type: ignore[call-arg]
    if not data.root:
        raise UserError("evaluate needs labelled images. Give their folder as --data.root DIR.")
    if detection:
        pycocotools_masks()
    return images.layout.benchmark(detection, settings.split, data.seed)


def _fabric(accelerator: str, trainer: Hardware, launch: Launch) -> Fabric:
    with user_mistakes():
        try:
            shared = {key: getattr(trainer, key) for key in ("strategy", "devices", "num_nodes", "precision")}
            return Fabric(accelerator=accelerator, plugins=launch.environment, **shared)
        except (RuntimeError, TypeError) as error:
            raise UserError(f"{error} Check --trainer.accelerator and --trainer.devices.") from error


def _write(directory: Path, settings: Settings, result: dict[str, Any], outcome: TaskScores) -> None:
    task = settings.task
    write_text(directory / f"{task}_results.json", as_json(result) + "\n")
    write_text(directory / f"{task}_config.yaml", dump({"format": FORMAT, **dataclasses.asdict(settings)}))
    header = outcome.classes[0] if outcome.classes else ("index", "name")
    write_csv(directory / f"{task}_classes.csv", [header, *(row.values() for row in outcome.classes)])
    with replacing(directory / f"{task}_predictions.png") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        outcome.picture.savefig(file, format="png")
