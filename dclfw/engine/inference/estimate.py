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


def estimate_line(record: Mapping[str, Any], taken: Mapping[str, Taken]) -> str:
    """Give the estimated mIoU and the images that it is for, or the reason why there is none."""
    scores = record["scores"]
    labelled = record["labelled"]
    if math.isnan(scores["cross_validation/miou"]):
        if labelled == 1:
            return "There is no estimate of the mIoU, because that takes two labelled images."
        return (
            f"There is no estimate of the mIoU, because the {labelled} labelled images are all of one clip or scene, "
            "or copies of each other. Label an image of another."
        )
    unlike = [stem for stem, image in taken.items() if not image.is_like]
    if not holds(taken):
        return (
            f"There is no estimate of the mIoU, because {len(unlike)} of the {len(taken)} new images are unlike the "
            f"labelled ones, as {unlike[0]} is. Look at their overlays, and label some of them."
        )
    groups = record.get("groups", labelled)
    line = f"The estimated mIoU is {scores['cross_validation/miou']:.3f}"
    if "cross_validation/miou_low" in scores:
        line += f" (95%: {scores['cross_validation/miou_low']:.3f} to {scores['cross_validation/miou_high']:.3f})"
    line += f", by {folds_for(groups)}-fold cross-validation on the {labelled} labelled images"
    if groups < labelled:
        line += f", which form {groups} groups of related ones"
    if unlike:
        return f"{line}. It does not hold for {len(unlike)} new image(s) that are unlike those, such as {unlike[0]}."
    return f"{line}."


def scale_line(scales: Mapping[str, float], origin: str) -> str:
    """Say at which scales the images were taken. The ``origin`` says who chose them."""
    counts = Counter(f"{scale:.3g}" for scale in scales.values()).most_common()
    if len(counts) <= 1:
        return f"The new images are taken at scale {counts[0][0] if counts else 1}, {origin}."
    parts = [f"{count} at {scale}" for scale, count in counts[:_MOST_NAMED_SCALES]]
    if others := sum(count for _, count in counts[_MOST_NAMED_SCALES:]):
        parts.append(f"{others} at others")
    return f"The new images are taken at several scales, {origin}: {', '.join(parts)}."
