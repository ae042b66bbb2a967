"""Plain verdicts on a run, from its metrics."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

Row = Mapping[str, float]

MIOU = "probe/miou"
AGREEMENT = "features/agreement"
CIRCULAR = "health/circular_reference"
"""The key that is logged only where the reference has a part in the training, which makes agreement circular."""
MEASURES = {MIOU: "the probe's mIoU", AGREEMENT: "the agreement with the reference"}
GAINS = {MIOU: "probe/gain", AGREEMENT: "health/agreement_gain"}
"""With "_low" and "_high", the keys of the paired interval of each measure's change since the start."""
CLEAR_FALL = 0.03
"""A fall of a score that counts even without an interval. Seeds alone differ by up to 0.02."""

_COLLAPSED_SPREAD = 0.005
_COLLAPSED_RANK = 1.5
_DOMINANT_SHARE = 0.9
_MOSTLY_EMPTY = 0.75  # masked methods leave half of their images without a pair on purpose
_FEW_PER_PATCH = 0.1
_PROBE_ROUNDING = 5e-4
_WAITING_SHARE = 0.5
_WAITING_SECONDS = 2.0


def diagnose(latest: Row, best_probe: float = math.nan) -> dict[str, str]:
    """Return each fault of a trained epoch by its name, with its remedy. A healthy run has none."""
    row = defaultdict(lambda: math.nan, latest)  # NaN fails every comparison, so an unknown value raises no alarm
    return dict(chain(_faults_of_features(row), _faults_of_pairs(row), _faults_of_progress(row, best_probe)))


def measure_of(row: Row) -> str | None:
    """Return the key that judges a run's first or last row: the probe's, or else an agreement that is not circular."""
    if MIOU in row:
        return MIOU
    if AGREEMENT in row and CIRCULAR not in row:
        return AGREEMENT
    return None


def can_judge(measure: str, pretrained: bool) -> bool:
    """Tell whether a measure holds for a run. From trained weights, agreement often falls where mIoU rises."""
    return measure == MIOU or (measure == AGREEMENT and not pretrained)


def is_below_start(probe: float, start: float) -> bool:
    """Tell whether a score is below that of the start, by more than its own rounding."""
    return probe < start - _PROBE_ROUNDING


def is_collapsed(row: Row, in_projections_too: bool = True) -> bool:
    """Tell whether the backbone's features have collapsed, or else the projections of some term."""
    if row.get("features/effective_rank", math.nan) < _COLLAPSED_RANK:
        return True
    return in_projections_too and row.get("health/projection_spread", math.nan) < _COLLAPSED_SPREAD


def _faults_of_features(row: Row) -> Iterator[tuple[str, str]]:
    rank = row["features/effective_rank"]
    spread = row["health/projection_spread"]
    position_share = row["health/position_share"]
    image_share = row["health/image_share"]
    if is_collapsed(row):
        yield (
            "collapse",
            f"The features have collapsed (effective rank {rank:.1f}, projections' spread {spread:.4f}), so a "
            "low loss means nothing. Use a loss with negatives, a predictor with a teacher, or a lower learning rate.",
        )
    elif position_share > _DOMINANT_SHARE:
        yield (
            "position",
            f"A patch's position explains {position_share:.0%} of the features' variance, so they ignore the image. "
            "Crop the views differently from each other, or use an encoder without absolute positions.",
        )
    elif image_share > _DOMINANT_SHARE:
        yield (
            "image identity",
            f"Which image a patch is from explains {image_share:.0%} of the features' variance, so they cannot segment "
            "it. Pair fewer patches, take negatives from the same image, or strengthen the color augmentation.",
        )


def _faults_of_pairs(row: Row) -> Iterator[tuple[str, str]]:
    empty = row["pairs/empty_share"]
    per_patch = row["pairs/per_patch"]
    if empty > _MOSTLY_EMPTY or per_patch < _FEW_PER_PATCH:
        yield (
            "too few pairs",
            f"{empty:.0%} of the images have no pair, and a patch has {per_patch:.2f}. Widen the strategy, or make the "
            "crops meet with a larger scale or min_overlap. `dclfw inspect` with the same --config and flags shows the "
            "effect without training.",
        )


def _faults_of_progress(row: Row, best_probe: float) -> Iterator[tuple[str, str]]:
    miou = row[MIOU]
    if miou < best_probe - CLEAR_FALL:
        yield (
            "falling probe",
            f"The probe's mIoU has fallen from {best_probe:.3f} to {miou:.3f}. The run stands for its best weights, "
            "so fewer epochs would do.",
        )
    share = row["speed/data_share"]
    if share > _WAITING_SHARE and row["speed/epoch_seconds"] > _WAITING_SECONDS:
        yield (
            "waiting for data",
            f"{share:.0%} of the training time was spent waiting for images. Raise --data.num_workers, or use smaller "
            "files or a faster disk.",
        )
