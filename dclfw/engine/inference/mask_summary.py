"""What ``predict`` returns and prints once the masks are written."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.layouts.new_images import NewImages
from dclfw.engine.inference.estimate import classes_in, estimate_line, holds, scale_line, scores_in
from dclfw.engine.inference.mask_files import HEAD, STACKS, mask_path
from dclfw.engine.inference.new_scales import Taken
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.engine.inference.uncertain import list_uncertain
from dclfw.engine.results import Result, Table
from dclfw.metrics.scores.whole_masks import MaskScores
from dclfw.pictures.classes import PALETTE
from dclfw.prediction.saved import SavedHead
from dclfw.reports.formatting import as_text, defined, printable

_MOST_UNCERTAIN = 20  # in the details


def labelled_result(
    saved: SavedHead,
    images: NewImages,
    taken: Mapping[str, Taken],
    given_scale: float | None,
    true: MaskScores | None,
    out: ResultsFolder,
) -> Result:
    """Return the result of a head that was fitted on labels, with the estimate of its scores and any ``true`` ones."""
    record = saved.record
    scores = defined(scores_in(record))
    classes = classes_in(record)
    if not holds(taken):
        scores = dict.fromkeys(scores)
        classes = [{**row, "iou": math.nan} for row in classes]
    origin = "as given"
    if given_scale is None:
        origin = "as their content shows" if saved.gauge else "because this head cannot measure scales"
    scales = {stem: image.scale for stem, image in taken.items()}
    lines, files = _files(
        images, out, None if saved.is_of_a_run else "To use the head again without the labelled images"
    )
    summary: list[str | Table] = [_class_table(classes, true), estimate_line(record, taken)]
    if true is not None:
        scores |= {f"masks/{key}": value for key, value in true.scores.items()}
        classes = [{**row, "true_iou": true.ious.get(row["index"], math.nan)} for row in classes]
        summary.append(_true_line(true))
    summary += [scale_line(scales, origin), *lines]
    listed, confidences = list_uncertain(images, out)
    if confidences:
        summary.append(f"{listed} lists the images by their confidence, beginning with {next(iter(confidences))}.")
    unlabelled = record["unlabelled_classes"]
    if unlabelled:
        names = ", ".join(map(printable, unlabelled))
        summary.append(f"No labelled pixel has these classes, so they are never predicted: {names}.")
    details = {
        "model": record["description"],
        **scores,
        "classes": classes,
        "labelled": record["labelled"],
        "scales": scales,
        "unlike": [stem for stem, image in taken.items() if not image.is_like],
        "unlabelled_classes": unlabelled,
        "uncertain": list(confidences)[:_MOST_UNCERTAIN],
        "scored": 0 if true is None else true.images,
        **files,
    }
    return Result(out.path, scores, details, summary)


def cluster_result(
    saved: SavedHead,
    images: NewImages,
    scales: Mapping[str, float],
    shares: Sequence[float],
    picture: Path,
    out: ResultsFolder,
) -> Result:
    """Return the result of a head of clusters, with their ``shares`` of the pixels and the ``picture`` of them."""
    lines, files = _files(images, out, "To give other images the same clusters")
    rows = [[str(cluster), f"{share:.1%}"] for cluster, share in enumerate(shares[: len(PALETTE)])]
    shown = "each" if len(rows) == len(shares) else f"each of the first {len(rows)}"
    fitted_on = len(saved.record["images"])
    summary = [
        [["cluster", "share of the pixels"], *rows],
        f"The {len(shares)} clusters were fitted on {fitted_on} image(s). {picture} shows what {shown} holds.",
        scale_line(scales, "which --scale changes"),
        *lines,
    ]
    metrics = {f"share/{cluster}": share for cluster, share in enumerate(shares)}
    details = {
        "model": saved.record["description"],
        "clusters": len(shares),
        "shares": list(shares),
        "picture": str(picture),
        "fitted_on": fitted_on,
        "scales": dict(scales),
        **files,
    }
    return Result(out.path, metrics, details, summary)


def _class_table(classes: Sequence[Mapping[str, Any]], true: MaskScores | None) -> Table:
    header = ["class", "name"]
    rows = [[str(row["index"]), printable(row["name"])] for row in classes]
    estimates = [as_text(row["iou"]) for row in classes]
    if set(estimates) != {as_text(None)}:
        header.append("estimated IoU")
        for cells, estimate in zip(rows, estimates, strict=True):
            cells.append(estimate)
    if true is not None:
        header.append("IoU")
        for cells, row in zip(rows, classes, strict=True):
            cells.append(as_text(true.ious.get(row["index"], math.nan)))
    return [header, *rows]


def _true_line(true: MaskScores) -> str:
    scores = true.scores
    line = f"On the {true.images} image(s) that have true masks and were not fitted on,"
    if "miou" not in scores:
        return f"{line} the accuracy is {scores['accuracy']:.3f}. They hold one class, so there is no mIoU."
    return f"{line} the mIoU is {scores['miou']:.3f} (95%: {scores['miou_low']:.3f} to {scores['miou_high']:.3f})."


def _files(images: NewImages, out: ResultsFolder, use_of_head: str | None) -> tuple[list[str], dict[str, Any]]:
    """Return the lines and the details that say which files there are."""
    written = sum(mask_path(out, stem).is_file() for stem in images.stems)
    lines = [
        f"{written} of {len(images)} images have a mask in {out.path / 'masks'}, and a picture in overlays beside it.",
    ]
    if (out.path / STACKS).is_dir():
        lines.append(f"{out.path / STACKS} has the masks of each stack as one file.")
    if use_of_head is not None:
        lines.append(f"{use_of_head}, give --head {out.path / HEAD}")
    if out.kept:
        lines.append(f"{len(out.kept)} of these masks are your own and were left as they are, such as {out.kept[0]}")
    details = {
        "out": str(out.path),
        "images": written,
        "kept": [str(path) for path in out.kept],
        "left_out": images.left_out,
        SKIPPED: len(out.skipped.reasons),
    }
    return lines, details
