"""Detection and instance segmentation, after fine-tuning the whole encoder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dclfw.base.errors import UserError, log
from dclfw.base.spacing import evenly_spaced
from dclfw.data.files.source import FileSource, Objects
from dclfw.data.loading.order import BatchRequest
from dclfw.data.source import as_float
from dclfw.evaluation.average_precision import AveragePrecision, Record
from dclfw.evaluation.detector_training import DetectorTraining
from dclfw.evaluation.detectors import build_detector
from dclfw.evaluation.pictures import DetectedImage, detection_picture
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks, from_rank_zero
from dclfw.metrics.scores.intervals import jackknife_interval
from dclfw.metrics.scores.units import units_of

_MASK_THRESHOLD = 0.5
# The interval takes one more computation of AP for each part of the images, which is too slow for a large split.
_INTERVAL_PARTS = 10
_MOST_IMAGES_WITH_INTERVAL = 500


class _ScoredImage(NamedTuple):
    record: Record
    pictured: DetectedImage | None


class _Images(Dataset[tuple[Tensor, Objects]]):
    """One image per request, so that no padding makes its detections depend on another image."""

    def __init__(self, source: FileSource, masks: bool) -> None:
        self.source = source
        self.masks = masks

    def __getitem__(self, request: BatchRequest) -> tuple[Tensor, Objects]:
        (index,) = request.indices
        return as_float(self.source.image(index)), self.source.objects(index, self.masks)


def evaluate_detection(job: TaskInputs, checkpoint: Path) -> TaskScores:
    """Fine-tune a detector, or go on from ``checkpoint``, and score it."""
    options = job.settings.detection
    names = job.data.train.class_names
    masks = _predicts_masks(job)
    if options.neck == "c4" and max(job.encoder.strides) < 32 and job.fabric.is_global_zero:
        log.warning("The encoder was trained without its last stage, so the C4 box head starts untrained.")
    object_counts = _object_counts(job.data.scored)
    if not object_counts.any():
        raise UserError(f"The {job.data.split} split has no objects to score. Check its annotations, or --split.")

    torch.manual_seed(job.settings.seed_everything)
    training = DetectorTraining(job, build_detector(job.encoder, options, max(names), masks), masks, checkpoint)
    loss = training.run()

    precision = AveragePrecision(masks)
    images = from_all_ranks(_scored_images(job, training.detector, precision, masks))
    records = [image.record for image in images]
    summary, by_class = from_rank_zero(lambda: precision.compute(records))
    note: str | None = f"AP comes with an interval only on up to {_MOST_IMAGES_WITH_INTERVAL} images."
    if len(records) <= _MOST_IMAGES_WITH_INTERVAL:
        groups, note = from_rank_zero(lambda: units_of(job.data.scored, range(len(records))))
        summary = from_rank_zero(lambda: _with_intervals(summary, precision, records, groups))
    metrics = {f"detection/{key}": value for key, value in summary.items()}
    metrics["train/loss"] = loss
    rows = [
        {"index": index, "name": names[index], **values, "objects": int(object_counts[index])}
        for index, values in by_class.items()
    ]
    picture = detection_picture([image.pictured for image in images if image.pictured is not None], names)
    return TaskScores(metrics, rows, picture, notes=() if note is None else (note,))


def _with_intervals(
    summary: dict[str, float], precision: AveragePrecision, records: list[Record], groups: np.ndarray
) -> dict[str, float]:
    """Return the summary with the ends of the intervals of box AP and mask AP, each after its value."""
    parts = np.unique(groups, return_inverse=True)[1] % _INTERVAL_PARTS
    without_each = []
    if parts.any():
        for part in np.unique(parts):
            without_each.append(precision.compute(records[place] for place in np.flatnonzero(parts != part))[0])
    extended = {}
    for key, value in summary.items():
        extended[key] = value
        if key.endswith("_ap"):
            others = [other[key] for other in without_each]
            extended[f"{key}_low"], extended[f"{key}_high"] = jackknife_interval(value, others)
    return extended


def _predicts_masks(job: TaskInputs) -> bool:
    """Tell whether the detector is a Mask R-CNN. Unless the settings decide, it is if the data has masks."""
    options = job.settings.detection
    has_masks = job.data.train.labelled and job.data.scored.labelled
    if options.masks and not has_masks:
        raise UserError("Mask R-CNN needs instance masks, and this data has only boxes. Set --detection.masks false.")
    return has_masks and options.neck == "fpn" and options.masks is not False


def _object_counts(source: FileSource) -> Tensor:
    """Return each class's number of objects that count in the score."""
    classes = []
    for index in range(len(source)):
        objects = source.objects(index)
        classes.append(objects.classes[~(objects.crowd | objects.difficult)])
    return torch.cat(classes).bincount()


def _scored_images(
    job: TaskInputs, detector: Any, precision: AveragePrecision, masks: bool
) -> Iterator[tuple[int, _ScoredImage]]:
    """Run the detector on this rank's share of the scored images."""
    source = job.data.scored
    fabric = job.fabric
    indices = range(fabric.global_rank, len(source), fabric.world_size)
    pictured_indices = evenly_spaced(len(source), PICTURED_IMAGES)
    detector.eval()
    detector.transform.min_size = (job.settings.detection.test_size,)
    images = job.load(_Images(source, masks), [BatchRequest([index], [0]) for index in indices])
    for index, (image, objects) in zip(indices, job.progress(images, "Scoring", len(indices)), strict=True):
        with torch.no_grad(), fabric.autocast():
            (detections,) = detector([image.to(fabric.device)])
        truth = {"boxes": objects.boxes, "labels": objects.classes}
        if objects.masks is not None:
            truth["masks"] = objects.masks
            detections["masks"] = detections["masks"][:, 0] > _MASK_THRESHOLD
        detections = {key: value.cpu() for key, value in detections.items()}
        pictured = DetectedImage(image, truth, detections) if index in pictured_indices else None
        yield index, _ScoredImage(precision.record(detections, objects), pictured)
