"""Table 3: PixPro, Simple PixPro and spectral PixContrast by window, with the probe in place of detection."""

from pathlib import Path

from dclfw.config.request import Request
from dclfw.engine.results import Result
from dclfw.studies.comparison import compare_candidates

_WINDOWS = {"1x1": 1, "3x3": 3, "5x5": 5, "all": "all"}


def run(request: Request, directory: Path) -> Result:
    seeds, workers = request.take_count("seeds", 2), request.take_count("workers", 1)

    def method(name: str) -> Request:
        return request._replace(configs=[f"methods/{name}", *request.configs])

    candidates = {"pixpro": method("pixpro")}
    for name in ("simple_pixpro", "spectral_pixcontrast"):
        candidates |= {
            f"{name} {label}": method(name).plus({"model.predictor.size": size}) for label, size in _WINDOWS.items()
        }
    return compare_candidates(candidates, directory, seeds, workers)
