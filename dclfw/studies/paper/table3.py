"""Table 3: PixPro, Simple PixPro and spectral PixContrast by window, with the probe in place of detection."""

from pathlib import Path

from dclfw.config.request import Request
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result
from dclfw.options.studies import Table3Options
from dclfw.studies.comparison import compare_candidates
from dclfw.studies.grid import Cell

_WINDOWS = {"1x1": 1, "3x3": 3, "5x5": 5, "all": "all"}


def run(request: Request, directory: Path) -> Result:
    """Compare the table's nine rows as the candidates of one comparison."""
    options, shared = split_options(request, Table3Options)
    candidates = {"pixpro": shared.on_top_of("methods/pixpro")}
    for name in ("simple_pixpro", "spectral_pixcontrast"):
        method = shared.on_top_of(f"methods/{name}")
        for label, size in _WINDOWS.items():
            candidates[f"{name} {label}"] = method.plus({"model.predictor.size": size})
    return compare_candidates([Cell(*named) for named in candidates.items()], directory, options.seeds, options.workers)
