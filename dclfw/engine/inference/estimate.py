"""What ``predict`` says of the scales that it took, and of the masks' likely quality."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dclfw.engine.inference.new_scales import Taken
from dclfw.prediction.fitting import folds_for

_MOST_NAMED_SCALES = 4


def holds(taken: Mapping[str, Taken]) -> bool:
    """Tell whether the estimate is given at all: it takes most of the new images to be like the labelled ones."""
    return 2 * sum(image.is_like for image in taken.values()) >= len(taken)


def scores_in(record: Mapping[str, Any]) -> dict[str, float]:
    """Return the estimated scores in a head's record, by their keys."""
    if "held_out" not in record:
        return record["scores"]
    return {f"held_out/{key}": value for key, value in record["held_out"].get("scores", {}).items()}


def classes_in(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each class in a head's record, with its estimated ``iou``."""
    ious = record.get("held_out", {}).get("ious", {})
    return [{"iou": ious.get(row["index"], math.nan), **row} for row in record["classes"]]


def estimate_line(record: Mapping[str, Any], taken: Mapping[str, Taken]) -> str:
    """Give the estimated mIoU and the images that it is for, or the reason why there is none."""
    if reason := _why_none(record):
        return f"There is no estimate of the mIoU, because {reason}"
    unlike = [stem for stem, image in taken.items() if not image.is_like]
    if not holds(taken):
        return (
            f"There is no estimate of the mIoU, because {len(unlike)} of the {len(taken)} new images are unlike the "
            f"labelled ones, as {unlike[0]} is. Look at their overlays, and label some of them."
        )
    scores = {key.partition("/")[2]: value for key, value in scores_in(record).items()}
    line = f"The estimated mIoU is {scores['miou']:.3f}"
    if "miou_low" in scores:
        line += f" (95%: {scores['miou_low']:.3f} to {scores['miou_high']:.3f})"
    line += f", {_method(record)}"
    if unlike:
        return f"{line}. It does not hold for {len(unlike)} new image(s) that are unlike those, such as {unlike[0]}."
    return f"{line}."


def _why_none(record: Mapping[str, Any]) -> str | None:
    if "held_out" in record:
        is_scored = "held_out/miou" in scores_in(record)
        return None if is_scored else "the run has not scored these weights on held-out masks. Look at the overlays."
    if not math.isnan(record["scores"]["cross_validation/miou"]):
        return None
    if record["labelled"] == 1:
        return "that takes two labelled images."
    return (
        f"the {record['labelled']} labelled images are all of one clip or scene, or copies of each other. Label an "
        "image of another."
    )


def _method(record: Mapping[str, Any]) -> str:
    if "held_out" in record:
        return f"on {record['held_out']['images']} images that the run has held out"
    labelled = record["labelled"]
    groups = record.get("groups", labelled)
    method = f"by {folds_for(groups)}-fold cross-validation on the {labelled} labelled images"
    return f"{method}, which form {groups} groups of related ones" if groups < labelled else method


def scale_line(scales: Mapping[str, float], origin: str) -> str:
    """Say at which scales the images were taken. The ``origin`` says who chose them."""
    counts = Counter(f"{scale:.3g}" for scale in scales.values()).most_common()
    if len(counts) <= 1:
        return f"The new images are taken at scale {counts[0][0] if counts else 1}, {origin}."
    parts = [f"{count} at {scale}" for scale, count in counts[:_MOST_NAMED_SCALES]]
    if others := sum(count for _, count in counts[_MOST_NAMED_SCALES:]):
        parts.append(f"{others} at others")
    return f"The new images are taken at several scales, {origin}: {', '.join(parts)}."
