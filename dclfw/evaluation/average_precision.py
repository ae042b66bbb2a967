"""COCO-style average precision, the same however the images were dealt out to processes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor
from torchmetrics.detection import MeanAveragePrecision

from dclfw.data.files.source import Objects

_KINDS = {"bbox": "box", "segm": "mask"}
_SUMMARIES = ("", "_50", "_75", "_small", "_medium", "_large")
Record = dict[str, list[Any]]


class AveragePrecision:
    """Box AP, and with ``masks`` also mask AP."""

    def __init__(self, masks: bool) -> None:
        self._kinds: Any = tuple(_KINDS) if masks else ("bbox",)
        self._metric = MeanAveragePrecision(
            iou_type=self._kinds,
            # In float64 as in pycocotools. torchmetrics' float32 ones put a recall of exactly 0.1 below 0.1.
            iou_thresholds=np.linspace(0.5, 0.95, 10).tolist(),
            rec_thresholds=np.linspace(0, 1, 101).tolist(),
            extended_summary=True,
            sync_on_compute=False,
        )

    def record(self, detections: dict[str, Tensor], objects: Objects) -> Record:
        """What the metric keeps of one image, in which masks take little room."""
        target = {"boxes": objects.boxes, "labels": objects.classes, "area": objects.areas}
        target["iscrowd"] = (objects.crowd | objects.difficult).long()
        if objects.masks is not None:
            target["masks"] = objects.masks
        self._metric.reset()
        self._metric.update([{**detections, "boxes": detections["boxes"].double()}], [target])
        return {name: list(state) for name, state in self._metric.metric_state.items()}

    def compute(self, records: Iterable[Record]) -> tuple[dict[str, float], dict[int, dict[str, float]]]:
        """The summary, and the AP and AP50 of each class that has objects. All are from 0 to 1, or NaN."""
        for position, record in enumerate(records):
            for name, state in record.items():
                if not position:
                    setattr(self._metric, name, [])
                getattr(self._metric, name).extend(state)
        result = self._metric.compute()
        summary: dict[str, float] = {}
        classes: dict[int, dict[str, float]] = {}
        for kind in self._kinds:
            prefix, name = f"{kind}_" if len(self._kinds) > 1 else "", f"{_KINDS[kind]}_ap"
            for suffix in _SUMMARIES:
                value = float(result[f"{prefix}map{suffix}"])
                summary[name + (suffix[1:] if suffix[1:].isdigit() else suffix)] = value if value >= 0 else math.nan
            # (overlaps, recalls, classes, areas, detection limits), with -1 for a class without objects
            precision = result[f"{prefix}precision"].reshape(10, 101, -1, 4, 3)[..., 0, -1]
            for index, curves in zip(result["classes"].flatten().tolist(), precision.unbind(dim=2), strict=True):
                if (curves >= 0).all():
                    row = classes.setdefault(index, {})
                    row |= {name: float(curves.mean()), f"{name}50": float(curves[0].mean())}
        return summary, classes
