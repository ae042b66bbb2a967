"""Table 3: PixPro, Simple PixPro and spectral PixContrast by window, with the probe in place of detection."""

from pathlib import Path

from dclfw.cli.comparing import compare
from dclfw.cli.flags import Flags
from dclfw.cli.studies.findings import Findings

_WINDOWS = {"1x1": 1, "3x3": 3, "5x5": 5, "all": "all"}


def run(flags: Flags, directory: Path) -> Findings:
    seeds, workers = flags.take_count("seeds", 2), flags.take_count("workers", 1)

    def method(name: str) -> Flags:
        return flags._replace(configs=[f"methods/{name}", *flags.configs])

    candidates = {"pixpro": method("pixpro")}
    for name in ("simple_pixpro", "spectral_pixcontrast"):
        candidates |= {
            f"{name} {label}": method(name).plus({"model.predictor.size": size}) for label, size in _WINDOWS.items()
        }
    return compare(candidates, seeds, directory, workers)
