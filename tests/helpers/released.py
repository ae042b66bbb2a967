"""Reading what released versions wrote into tests/format1, and comparing with it."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

FORMAT1 = next(parent for parent in Path(__file__).parents if parent.name == "tests") / "format1"
ANY = "..."  # stands in a record for prose, timings and other values that are not promised

# These count patches or pixels, and on so few images another CPU's rounding can move one across a boundary.
_COUNTED = ("pcr", "iou", "accuracy")


def recorded(name):
    return yaml.load((FORMAT1 / name).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def copy(*names):
    """Put folders of fixtures in the working directory, where the recorded commands look for them."""
    for name in names:
        shutil.copytree(FORMAT1 / name, name)


def fingerprint(backbone):
    """The shape of a backbone's features on a fixed image, and the mean of each twelfth of them."""
    with torch.no_grad():
        features = backbone(torch.arange(3 * 32 * 32).remainder(37).div(36).view(1, 3, 32, 32))
    means = [float(part.mean()) for part in features.flatten().tensor_split(12)]
    return {"shape": list(features.shape), "means": means}


def assert_kept(found, expected, tolerance=0.0, key=""):
    """Everything in ``expected`` is in ``found``, which may have gained keys. Floats agree within ``tolerance``."""
    if isinstance(expected, dict):
        assert isinstance(found, dict), key
        for name, value in expected.items():
            assert name in found, f"{key}.{name} is gone"
            assert_kept(found[name], value, tolerance, f"{key}.{name}")
    elif isinstance(expected, list):
        assert isinstance(found, list), key
        assert len(found) == len(expected), key
        for index, value in enumerate(expected):
            assert_kept(found[index], value, tolerance, f"{key}[{index}]")
    elif isinstance(expected, float) and tolerance:
        floor = 0.03 if any(word in key for word in _COUNTED) else tolerance / 10
        assert found == pytest.approx(expected, rel=tolerance, abs=floor, nan_ok=True), f"{key}: {found} != {expected}"
    elif expected != ANY:
        assert found == expected, f"{key}: {found!r} != {expected!r}"
