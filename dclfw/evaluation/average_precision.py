"""COCO-style average precision, the same however the images were dealt out to processes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor
from torchmetrics.detection import MeanAveragePrecision

from dclfw.data.files.source import Objects

_KINDS = {"bbox": "box", "segm": "mask"}
# The endings of torchmetrics' keys, and those of dclfw's.
_SUMMARIES = {"": "", "_50": "50", "_75": "75", "_small": "_small", "_medium": "_medium", "_large": "_large"}
_OVERLAPS = 10
_RECALLS = 101
_AREA_RANGES = 4  # of which the first is "all"
_DETECTION_LIMITS = 3  # of which the last is 100

Record = dict[str, list[Any]]
"""The metric's state for one image."""


class AveragePrecision:
    """Box AP, and with ``masks`` also mask AP."""

    def __init__(self, masks: bool) -> None:
        self._kinds: Any = tuple(_KINDS) if masks else ("bbox",)
        self._metric = MeanAveragePrecision(
            iou_type=self._kinds,
            # In float64 as in pycocotools. torchmetrics' float32 ones put a recall of exactly 0.1 below 0.1.
            iou_thresholds=np.linspace(0.5, 0.95, _OVERLAPS).tolist(),
            rec_thresholds=np.linspace(0, 1, _RECALLS).tolist(),
            extended_summary=True,
            sync_on_compute=False,
        )

    def record(self, detections: dict[str, Tensor], objects: Objects) -> Record:
        """Return what the metric keeps of one image. In that form, masks take little room."""
        target = {"boxes": objects.boxes, "labels": objects.classes, "area": objects.areas}
        target["iscrowd"] = (objects.crowd | objects.difficult).long()
        if objects.masks is not None:
            target["masks"] = objects.masks
        self._metric.reset()
        self._metric.update([{**detections, "boxes": detections["boxes"].double()}], [target])
        return {name: list(state) for name, state in self._metric.metric_state.items()}

    def compute(self, records: Iterable[Record]) -> tuple[dict[str, float], dict[int, dict[str, float]]]:
        """Return the summary, and the AP and AP50 of each class that has objects. All are from 0 to 1, or NaN."""
        states: dict[str, list[Any]] = defaultdict(list)
        for record in records:
            for name, state in record.items():
                states[name] += state
        self._metric.reset()  # which also forgets an earlier result
        for name, state in states.items():
            setattr(self._metric, name, state)
        result = self._metric.compute()

        summary = {}
        classes: dict[int, dict[str, float]] = defaultdict(dict)
        for kind in self._kinds:
            prefix = f"{kind}_" if len(self._kinds) > 1 else ""
            name = f"{_KINDS[kind]}_ap"
            for their_ending, our_ending in _SUMMARIES.items():
                value = float(result[f"{prefix}map{their_ending}"])
                summary[name + our_ending] = value if value >= 0 else math.nan
            precision = result[f"{prefix}precision"].reshape(_OVERLAPS, _RECALLS, -1, _AREA_RANGES, _DETECTION_LIMITS)
            curves_by_class = precision[..., 0, -1].unbind(dim=2)
            for index, curves in zip(result["classes"].flatten().tolist(), curves_by_class, strict=True):
                if (curves >= 0).all():  # a class without objects has -1
                    classes[index][name] = float(curves.mean())
                    classes[index][f"{name}50"] = float(curves[0].mean())
        return summary, dict(classes)
