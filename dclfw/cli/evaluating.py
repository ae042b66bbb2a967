"""Running one evaluation, and writing its results."""

import warnings
from pathlib import Path
from typing import Any

import torch
from lightning import Fabric

from dclfw.cli import console
from dclfw.cli.evaluation_config import Evaluation, as_yaml
from dclfw.cli.experiment import user_mistakes
from dclfw.cli.run_dir import RunDir
from dclfw.data.coco import pycocotools_masks
from dclfw.data.layouts import open_layout
from dclfw.errors import UserError, log
from dclfw.evaluation.detection import evaluate_detection
from dclfw.evaluation.job import Job, Outcome
from dclfw.evaluation.knn import evaluate_knn
from dclfw.evaluation.linear import evaluate_linear
from dclfw.evaluation.settings import Hardware
from dclfw.files import replacing, write_csv, write_text
from dclfw.reports.terminal import print_table
from dclfw.reports.values import as_json, as_text
from dclfw.weights.load import load_encoder


def evaluate(evaluation: Evaluation) -> None:
    """Its files are named after the task, so that several tasks, and a training run, can share a directory."""
    task = evaluation.settings.task
    directory = RunDir(evaluation.run_dir, f"evaluate-{task}")
    with console.results_only(evaluation.json):
        job, description = _prepare(evaluation)
        train, scored, split = job.data
        with directory.owned():
            job.fabric.launch()
            if job.fabric.is_global_zero:
                log.info("Loaded %s.", description)
                log.info("Fitting on %d images, and scoring on the %d of the %s split.", len(train), len(scored), split)
            if task == "detection":
                outcome = evaluate_detection(job, directory.path / "detector.pt")
            else:
                outcome = evaluate_linear(job) if task == "linear" else evaluate_knn(job)
            if not job.fabric.is_global_zero:
                return
            result = {
                **{"task": task, "model": description, "split": split},
                **{"train_images": len(train), "images": len(scored), **outcome.metrics},
                **{"classes": outcome.classes, "run_dir": str(directory.path)},
            }
            _write(directory.path, evaluation, result, outcome)
    if evaluation.json:
        print(as_json(result))
        return
    if outcome.classes:
        columns = [key for key in outcome.classes[0] if key not in ("index", "name")]
        rows = [[_printable(row["name"]), *(as_text(row[key]) for key in columns)] for row in outcome.classes]
        print_table([["class", *columns], *rows])
    print_table([["metric", split], *([key, as_text(value)] for key, value in outcome.metrics.items())])
    print(f"The results and a picture of predictions are in {directory.path}")


def _prepare(evaluation: Evaluation) -> tuple[Job, str]:
    """Find the data and the model, so that a mistake shows before anything is started or written."""
    settings, data = evaluation.settings, evaluation.settings.data
    if not data.root:
        raise UserError("evaluate needs labelled images. Give their folder as --data.root DIR.")
    if settings.task == "detection":
        pycocotools_masks()
    layout = open_layout(Path(data.root).expanduser(), data.ignore_index, data.color_map)
    benchmark = layout.benchmark(settings.task == "detection", settings.split, data.seed)
    loaded = load_encoder(evaluation.model, **evaluation.model_options)
    return Job(loaded.encoder, benchmark, settings, _fabric(settings.trainer)), loaded.description


def _fabric(trainer: Hardware) -> Fabric:
    # Apple's GPUs lack the float64 that the probe uses.
    accelerator = "cpu" if trainer.accelerator == "auto" and torch.backends.mps.is_available() else trainer.accelerator
    with user_mistakes():
        try:
            return Fabric(
                accelerator=accelerator,
                strategy=trainer.strategy,
                devices=trainer.devices,
                num_nodes=trainer.num_nodes,
                precision=trainer.precision,
            )
        except (RuntimeError, TypeError) as error:
            raise UserError(f"{error} Check --trainer.accelerator and --trainer.devices.") from error


def _write(directory: Path, evaluation: Evaluation, result: dict[str, Any], outcome: Outcome) -> None:
    task = evaluation.settings.task
    write_text(directory / f"{task}_results.json", as_json(result) + "\n")
    write_text(directory / f"{task}_config.yaml", as_yaml(evaluation.settings))
    header = outcome.classes[0] if outcome.classes else ("index", "name")
    write_csv(directory / f"{task}_classes.csv", [header, *(row.values() for row in outcome.classes)])
    with replacing(directory / f"{task}_predictions.png") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        outcome.picture.savefig(file, format="png")


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else " " for character in name)
