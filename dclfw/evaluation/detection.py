"""Detection and instance segmentation, after fine-tuning the whole encoder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
from dclfw.evaluation.pictures import detection_picture
from dclfw.evaluation.task import PICTURED_IMAGES, TaskInputs, TaskScores, from_all_ranks, from_rank_zero


class _Images(Dataset[tuple[Tensor, Objects]]):
    """One image per request, so that no padding makes its detections depend on another image."""

    def __init__(self, source: FileSource, masks: bool) -> None:
        self.source, self.masks = source, masks

    def __getitem__(self, request: BatchRequest) -> tuple[Tensor, Objects]:
        (index,) = request.indices
        return as_float(self.source.image(index)), self.source.objects(index, self.masks)


def evaluate_detection(job: TaskInputs, checkpoint: Path) -> TaskScores:
    """Fine-tune a detector, or go on from ``checkpoint``, and score it."""
    options, (train, scored, _) = job.settings.detection, job.data
    has_masks = train.labelled and scored.labelled
    if options.masks and not has_masks:
        raise UserError("Mask R-CNN needs instance masks, and this data has only boxes. Set --detection.masks false.")
    masks = has_masks and options.neck == "fpn" and options.masks is not False
    if options.neck == "c4" and max(job.encoder.strides) < 32 and job.fabric.is_global_zero:
        log.warning("The encoder was trained without its last stage, so the C4 box head starts untrained.")
    objects = torch.cat([_scored_classes(scored.objects(index)) for index in range(len(scored))]).bincount()
    if not objects.any():
        raise UserError(f"The {job.data.split} split has no objects to score. Check its annotations, or --split.")

    torch.manual_seed(job.settings.seed_everything)
    detector = build_detector(job.encoder, options, max(train.class_names), masks)
    fine_tuning = DetectorTraining(job, detector, masks, checkpoint)
    loss = fine_tuning.run()

    precision = AveragePrecision(masks)
    rows = from_all_ranks(_detections(job, fine_tuning.detector, precision, masks))
    summary, classes = from_rank_zero(lambda: precision.compute(record for record, _ in rows))
    return TaskScores(
        {**{f"detection/{key}": value for key, value in summary.items()}, "train/loss": loss},
        [
            {"index": index, "name": train.class_names[index], **values, "objects": int(objects[index])}
            for index, values in classes.items()
        ],
        detection_picture([panels for _, panels in rows if panels], train.class_names),
    )


def _scored_classes(objects: Objects) -> Tensor:
    return objects.classes[~(objects.crowd | objects.difficult)]


def _detections(
    job: TaskInputs, detector: Any, precision: AveragePrecision, masks: bool
) -> Iterator[tuple[int, tuple[Record, tuple[Any, ...] | None]]]:
    source, fabric = job.data.scored, job.fabric
    indices = range(fabric.global_rank, len(source), fabric.world_size)
    pictured = evenly_spaced(len(source), PICTURED_IMAGES)
    detector.eval().transform.min_size = (job.settings.detection.test_size,)
    images = job.load(_Images(source, masks), [BatchRequest([index], [0]) for index in indices])
    for index, (image, objects) in zip(indices, job.progress(images, "Scoring", len(indices)), strict=True):
        with torch.no_grad(), fabric.autocast():
            (found,) = detector([image.to(fabric.device)])
        labelled = {"boxes": objects.boxes, "labels": objects.classes}
        if objects.masks is not None:
            found["masks"], labelled["masks"] = found["masks"][:, 0] > 0.5, objects.masks
        found = {key: value.cpu() for key, value in found.items()}
        yield index, (precision.record(found, objects), (image, labelled, found) if index in pictured else None)
