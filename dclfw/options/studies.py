"""The options of each study of ``dclfw reproduce``."""

from dataclasses import dataclass

from dclfw.options.description import Options, option

_SEEDS = "how many runs of each setting"
_WORKERS = "how many runs at once"


@dataclass(frozen=True, kw_only=True)
class Table1Options(Options):
    """Accuracy by window and noise on the synthetic set. Other flags change the `synthetic` recipe."""

    seeds: int = option("N", _SEEDS, default=3, least=1)
    workers: int | None = option("N", f"{_WORKERS}; by default one for each core, up to 8", default=None, least=1)


@dataclass(frozen=True, kw_only=True)
class Table3Options(Options):
    """Nine methods and windows on a folder with masks. Give --data.root DIR, and --config cpu on a laptop."""

    seeds: int = option("N", _SEEDS, default=2, least=1)
    workers: int = option("N", _WORKERS, default=1, least=1)


@dataclass(frozen=True, kw_only=True)
class GuideOptions(Options):
    """Which measures predict mIoU."""

    root: str = option("DIR", "images with masks, or a folder with camvid, dubai and coco in it", key="data.root")
    reference: str = option(
        "MODEL", "the model to measure agreement with", default="facebook/dinov2-small", key="pairs.reference"
    )
    seeds: int = option("N", _SEEDS, default=2, least=1)
    workers: int = option("N", _WORKERS, default=1, least=1)


@dataclass(frozen=True, kw_only=True)
class PairsOptions(Options):
    """Which pairs give good heads on frozen features, and whether the bounds tell. Other flags change `frozen`."""

    root: str = option("DIR", "images with masks, or a folder with camvid, dubai and coco in it", key="data.root")
    seeds: int = option("N", _SEEDS, default=3, least=1)
    workers: int = option("N", _WORKERS, default=1, least=1)


@dataclass(frozen=True, kw_only=True)
class ReferencesOptions(Options):
    """Agreement where the reference is also the start or the teacher, and PCR on finished models."""

    root: str = option("DIR", "images with masks", key="data.root")
    seeds: int = option("N", _SEEDS, default=1, least=1)
    workers: int = option("N", _WORKERS, default=1, least=1)


@dataclass(frozen=True, kw_only=True)
class Figure2Options(Options):
    """The circulant matrix, and synthetic images with their labels."""


@dataclass(frozen=True, kw_only=True)
class Figure3Options(Options):
    """Eigenvalues as random pairs are added."""

    seeds: int = option("N", "how many random orders are averaged", default=20, least=1)


@dataclass(frozen=True, kw_only=True)
class TheoremOptions(Options):
    """A linear probe's error beside Theorem 2.4's bound, on an explicit graph."""


STUDIES: dict[str, type[Options]] = {
    "table1": Table1Options,
    "table3": Table3Options,
    "guide": GuideOptions,
    "pairs": PairsOptions,
    "references": ReferencesOptions,
    "figure2": Figure2Options,
    "figure3": Figure3Options,
    "theorem": TheoremOptions,
}
