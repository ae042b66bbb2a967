"""``dclfw evaluate``: what a backbone is good for, measured by segmentation or detection."""

import dataclasses
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Fabric

from dclfw.base import distributed
from dclfw.base.devices import accelerator_for
from dclfw.base.errors import UserError, log
from dclfw.base.files import adopt, as_json, read_text, refuse_users_files, replacing, set_aside, write_csv, write_text
from dclfw.config.evaluation import evaluation_settings
from dclfw.config.experiment import dump, user_mistakes
from dclfw.config.registry import load_plugins
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.data.files.contents import content_digest
from dclfw.data.files.levels import refuse_other_ranges
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.files.skipped import Skipped
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.base import Benchmark
from dclfw.data.layouts.coco import pycocotools_masks
from dclfw.data.layouts.image_set import ImageSet
from dclfw.datamodules.base import DenseDataModule
from dclfw.engine.afterwards import add_scores, setting_of
from dclfw.engine.arguments import load_model, split_live_data, split_options
from dclfw.engine.processes.apart import call_apart
from dclfw.engine.processes.launching import Launch, plan_launch
from dclfw.engine.results import Evaluation, Result, Table
from dclfw.engine.run_dir import RunDir, is_main_process
from dclfw.engine.scope import job
from dclfw.evaluation.cluster import evaluate_cluster
from dclfw.evaluation.detection import evaluate_detection
from dclfw.evaluation.detector_training import read_detector
from dclfw.evaluation.finetune import evaluate_finetune
from dclfw.evaluation.hummingbird import evaluate_hummingbird
from dclfw.evaluation.knn import evaluate_knn
from dclfw.evaluation.linear import evaluate_linear
from dclfw.evaluation.settings import Hardware, Settings
from dclfw.evaluation.task import TaskInputs, TaskScores
from dclfw.options.commands import EvaluateOptions
from dclfw.reports.formatting import as_text, defined, metric_table, printable
from dclfw.storage.format import FORMAT
from dclfw.studies.evaluating import evaluate_comparison, score_key
from dclfw.studies.saved_comparison import is_comparison
from dclfw.weights.load import Model

_DETECTOR = "detector.pt"
_CHECKED_FILES = 128  # whose range of numbers is compared with the model's


class _Files(NamedTuple):
    """The files that an evaluation writes."""

    results: Path
    config: Path
    classes: Path
    picture: Path

    @classmethod
    def of(cls, directory: Path, task: str) -> "_Files":
        names = ("results.json", "config.yaml", "classes.csv", "predictions.png")
        return cls(*(directory / f"{task}_{name}" for name in names))


def evaluate(
    model: Model,
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    config: Configs = (),
    task: str | None = None,
) -> Result:
    """Measure the backbone of any MODEL by the ``task`` "linear", "knn", "cluster", "finetune" or "detection".

    The images are ``overrides["data.root"]``, a live Dataset as "data.dataset", or a datamodule as "data". The files
    are named after the task, so that several tasks, and a training run, can share a directory. Given the
    directory of a comparison, it scores every run and their start, and adds the scores to that one's tables.
    """
    return _evaluate(model, Request.of(config, overrides, run_dir=run_dir, task=task), tells_wandb=True)


@job()
def _evaluate(model: Model, request: Request, tells_wandb: bool = False) -> Result:
    """Evaluate a MODEL or a comparison. With ``tells_wandb``, a run's score is added to it in W&B."""
    load_plugins(request.plugins)
    options, rest = split_options(request, EvaluateOptions)
    live_data, rest = split_live_data(rest)
    settings = evaluation_settings(rest)
    resumable_as = (model, settings) if settings.task == "detection" else None
    directory = RunDir(options.run_dir, f"evaluate-{settings.task}", resumable_as)
    detector = directory.path / _DETECTOR
    if settings.task == "detection" and detector.is_file() and "data.hold_out" not in dict(rest.overrides):
        # A detector that is half trained keeps the split that it began with.
        settings.data.hold_out = read_detector(detector)["identity"].get("data.hold_out", settings.data.hold_out)
    images = ImageSet(settings.data)
    benchmark = _folder_benchmark(settings, images) if live_data is None else _live_benchmark(settings, live_data)

    accelerator = accelerator_for(settings.trainer.accelerator)
    launch = plan_launch(accelerator, settings.trainer.devices, settings.trainer.num_nodes)
    fabric = _fabric(accelerator, settings.trainer, launch)  # which refuses bad settings before a process is started
    path = Path(model).expanduser().absolute() if isinstance(model, str | os.PathLike) else None
    if path is not None and is_comparison(path):
        if live_data is not None:
            raise UserError("A comparison is evaluated on files. Give their folder as data.root.")
        return evaluate_comparison(path, _evaluate, rest, options, settings, benchmark, launch.processes)
    if launch.needs_new_process:
        return call_apart(partial(_evaluate, model, request, tells_wandb))

    loaded = load_model(model, options)
    _refuse_learned_masks(benchmark, set(loaded.stored.fitted_on))
    if live_data is None:
        images.choose_reading((benchmark.train, benchmark.scored), loaded.encoder.values, loaded.encoder.in_channels)
        if settings.data.value_range is None:
            refuse_other_ranges(benchmark.scored, _CHECKED_FILES, benchmark.train)
    cache_gb = 0 if path is None else setting_of(path, "model.cache_gb") or 0
    with directory.owned():
        if is_main_process():
            refuse_users_files(_Files.of(directory.path, settings.task), "--run_dir")
        fabric.launch()
        if fabric.is_global_zero:
            log.info("Loaded %s.", loaded.description)
            if live_data is None:
                images.announce()
        inputs = TaskInputs(loaded.encoder, benchmark, settings, fabric, Skipped(), cache_gb)
        result = _run_task(inputs, loaded.description, directory.path)
    if tells_wandb and path is not None and live_data is None and fabric.is_global_zero:
        add_scores(path, {score_key(settings, options.teacher, path): result.score})
    return result


def _folder_benchmark(settings: Settings, images: ImageSet) -> Benchmark:
    if not settings.data.root:
        raise UserError("evaluate needs labelled images. Give their folder as --data.root DIR.")
    is_detection = settings.task == "detection"
    if is_detection:
        pycocotools_masks()  # so that a missing library is noticed before the detector is trained
    return images.layout.benchmark(is_detection, settings.split, settings.data.seed)


def _live_benchmark(settings: Settings, data: DenseDataModule) -> Benchmark:
    sources: Any = data.monitor_sources  # the segmentation tasks need of them only what any source has
    if settings.task == "detection" or not all(source.labelled for source in sources):
        raise UserError("A live datamodule needs masks, and serves only segmentation. Give data.root instead.")
    return Benchmark(sources.train, sources.val, "val")


def _refuse_learned_masks(benchmark: Benchmark, fitted_on: set[str]) -> None:
    """Refuse to score on images whose masks the model was trained on, given the digests of such images."""
    scored = benchmark.scored
    if not fitted_on or not isinstance(scored, FileSource):
        return
    learned = [index for index in range(len(scored)) if content_digest(scored, index) in fitted_on]
    if learned:
        raise UserError(
            f"The model was trained on the masks of {len(learned)} of the {len(scored)} images that it would be scored "
            f"on, such as {scored.path(learned[0])}. Give the folder a val split of other images with masks."
        )


def _fabric(accelerator: str, hardware: Hardware, launch: Launch) -> Fabric:
    with user_mistakes():
        try:
            return Fabric(
                accelerator=accelerator,
                strategy=hardware.strategy,
                devices=hardware.devices,
                num_nodes=hardware.num_nodes,
                precision=hardware.precision,
                plugins=launch.environment,
            )
        except (RuntimeError, TypeError) as error:
            raise UserError(f"{error} Check --trainer.accelerator and --trainer.devices.") from error


def _run_task(inputs: TaskInputs, description: str, directory: Path) -> Evaluation:
    """Score the encoder on every rank, and write the results on the first."""
    settings = inputs.settings
    train, scored, split = inputs.data
    train_images = settings.labels or len(train)
    if inputs.fabric.is_global_zero:
        log.info("Fitting on %d images, and scoring on the %d of the %s split.", train_images, len(scored), split)

    if settings.task == "detection":
        adopt(directory / _DETECTOR)  # which is read, and refused if it is not this evaluation's
        scores = evaluate_detection(inputs, directory / _DETECTOR)
    elif settings.task == "linear":
        scores = evaluate_linear(inputs)
    elif settings.task == "finetune":
        scores = evaluate_finetune(inputs)
    elif settings.task == "cluster":
        scores = evaluate_cluster(inputs)
    elif settings.knn.protocol == "hummingbird":
        scores = evaluate_hummingbird(inputs)
    else:
        scores = evaluate_knn(inputs)
    skipped = inputs.skipped
    skipped.reasons = set(distributed.gather_lists(list(skipped.reasons)))
    skipped.check(len(train) + len(scored), settings.data.max_unreadable)

    details = {
        "task": settings.task,
        "model": description,
        "split": split,
        "train_images": train_images,
        "images": scores.images or len(scored),
        SKIPPED: len(skipped.reasons),
        **scores.metrics,
        "classes": scores.classes,
        "notes": list(scores.notes),
        "run_dir": str(directory),
    }
    earlier = None
    if inputs.fabric.is_global_zero:
        earlier = _write(_Files.of(directory, settings.task), settings, details, scores)

    summary: list[str | Table] = []
    if scores.classes:
        summary.append(_class_table(scores.classes))
    summary.append(metric_table(scores.metrics, split))
    summary += scores.notes
    summary.append(f"The results and a picture of predictions are in {directory}")
    if earlier is not None:
        summary.append(f"The results that were there before are kept as {earlier.name}, and under names like it.")
    score = next(value for key, value in scores.metrics.items() if key.endswith(("/miou", "/box_ap")))
    return Evaluation(directory, defined(scores.metrics), details, summary, score, scores.counts, scores.groups)


def _write(files: _Files, settings: Settings, details: dict[str, Any], scores: TaskScores) -> Path | None:
    """Write the results. Those of another evaluation are set aside first, and the first of their files is returned."""
    results = as_json(details) + "\n"
    config = dump({"format": FORMAT, **dataclasses.asdict(settings)})
    existing = [path for path in files if path.is_file()]
    texts = {files.results: results, files.config: config}
    is_repeat = all(path in existing and read_text(path) == text for path, text in texts.items())
    earlier = set_aside(existing, "earlier")[0] if existing and not is_repeat else None

    for path, text in texts.items():
        write_text(path, text)
    header = list(scores.classes[0]) if scores.classes else ["index", "name"]
    write_csv(files.classes, [header, *(row.values() for row in scores.classes)])
    with replacing(files.picture) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        scores.picture.savefig(file, format="png")
    return earlier


def _class_table(classes: list[dict[str, Any]]) -> Table:
    columns = [key for key in classes[0] if key not in ("index", "name")]
    table = [["class", *columns]]
    for row in classes:
        table.append([printable(row["name"]), *(as_text(row[key]) for key in columns)])
    return table
