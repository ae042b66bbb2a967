"""Showing what a run would find in a folder."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch.nn.functional as F
from lightning import LightningDataModule

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.config.experiment import Experiment
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import for_model
from dclfw.data.files.skipped import path_in
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.overview import Overview, overview
from dclfw.data.source import as_float
from dclfw.datamodules.folder import FolderData
from dclfw.engine.results import Result, Table
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.pictures.canvas import save
from dclfw.pictures.contact_sheet import COLUMNS, Tile, contact_sheet
from dclfw.reports.formatting import printable

_UNREADABLE = "files that cannot be read"
_NAMED, _MOST_CLASSES, _TILE = 20, 40, 256


@job()
def data(
    root: PathLike | None = None, overrides: Overrides = None, run_dir: PathLike | None = None, config: Configs = ()
) -> Result:
    """Say which images and masks ``fit`` would use in a folder, and draw a contact sheet of them.

    Args:
        root: The folder.
        overrides: The ``data`` settings, and "images": how many files of each split to open (1000).
        run_dir: Where the sheet is written.
        config: The recipe whose settings apply. By default, ``folder``.
    """
    request = Request.of(config or "folder", overrides, run_dir=run_dir, **{"data.root": root})
    most, experiment = request.take_count("images", 1000), Experiment(request)
    module = experiment.make(experiment.checked["data"], LightningDataModule)
    if not isinstance(module, FolderData):
        raise UserError(f"`dclfw data` describes a folder, and this recipe's data is {type(module).__name__}.")
    module.check()
    images, layout = module.images, module.images.layout
    found: dict[str, Any] = {**module.sources._asdict(), "test": layout.images("test")}
    sources = {split: source for split, source in found.items() if source is not None and len(source)}
    images.read(sources.values())
    seen = overview(sources, most)
    splits = {split: _counts(source, seen.unreadable[split]) for split, source in sources.items()}
    reasons = [reason for own in seen.unreadable.values() for reason in own.values()]
    left_out = {**layout.left_out(), **({_UNREADABLE: [str(path_in(own)) for own in reasons]} if reasons else {})}
    names = {index: name for source in sources.values() for index, name in source.class_names.items()}
    directory = RunDir(experiment.config["run_dir"], "data")
    with directory.owned(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        tiles = {split: _tiles(source, module) for split, source in sources.items()}
        sheet = save(contact_sheet(tiles, names), directory.path / "contact_sheet.png")
    labelled, values = sum(seen.pixels.values()), images.reading.values
    shares = {index: count / labelled for index, count in sorted(seen.pixels.items())}
    sizes = sorted(seen.sizes, key=lambda size: size[0] * size[1])
    details = {
        "layout": layout.describe(),
        "channels": module.channels,
        "classes": [names[index] for index in sorted(names)] or None,
        "splits": splits,
        "left_out": {reason: len(paths) for reason, paths in left_out.items()},
        "left_out_files": {reason: paths[:_NAMED] for reason, paths in left_out.items()},
        "class_shares": {str(index): share for index, share in shares.items() if index != IGNORE},
        "ignored_share": shares.get(IGNORE, 0.0) if shares else None,
        "sizes": {"smallest": sizes[0], "largest": sizes[-1], "commonest": seen.sizes.most_common(1)[0][0]}
        if sizes
        else None,
        "value_range": values.record()["range"],
        "nodata": values.nodata,
        "opened": seen.sizes.total() + len(reasons),
        "notes": [*layout.notes, *images.pixel_lines()],
        "contact_sheet": str(sheet),
    }
    summary = [
        printable(f"Layout:   {details['layout']}"),
        [["split", "images", "masks"], *([split, *map(str, own.values())] for split, own in splits.items())],
        *_image_lines(details, module, seen),
        *_class_parts(shares, names, seen.masks),
        *(["Left out:"] * bool(left_out) or ["Nothing is left out."]),
        *(
            printable(f"  {len(paths)} {reason}: {', '.join(paths[:3])}{', ...' * (len(paths) > 3)}")
            for reason, paths in left_out.items()
        ),
        *(printable(f"  {reason}") for reason in reasons[:_NAMED]),
        f"The contact sheet is {sheet}",
    ]
    return Result(directory.path, {}, details, summary)


def _counts(source: FileSource, unreadable: Mapping[int, str]) -> dict[str, int]:
    masks = np.setdiff1d(source.with_masks(), list(unreadable))
    return {"images": len(source) - len(unreadable), "masks": len(masks)}


def _image_lines(details: Mapping[str, Any], module: FolderData, seen: Overview) -> list[str]:
    total, sizes = sum(own["images"] for own in details["splits"].values()), details["sizes"] or {}
    texts = {key: "{} x {}".format(*size) for key, size in sizes.items()}
    spread = "from {smallest} to {largest}, most often {commonest}" if len(seen.sizes) > 1 else "{commonest}"
    lines = [f"Sizes:    {spread.format(**texts)}"] if texts else []
    lines.append(f"Channels: {module.channels}" + ", from 0 to 255" * (module.images.values is None))
    if module.monitor_root is not None:
        lines.append(f"Diagnostics are measured on {len(module.monitor_sources.val)} images of {module.monitor_root}.")
    if seen.sizes.total() < total:
        lines.append(f"{details['opened']} images were opened. --images N opens up to N in each split.")
    return [*lines, *details["notes"]]


def _class_parts(shares: Mapping[int, float], names: Mapping[int, str], masks: int) -> list[str | Table]:
    if not shares:
        return ["Classes:  none, as there are no masks"]
    classes = sorted({*shares, *names} - {IGNORE}, key=lambda index: -shares.get(index, 0))
    rows = [
        [str(index), printable(names.get(index, "")), f"{shares.get(index, 0):.2%}"]
        for index in sorted(classes[:_MOST_CLASSES])
    ]
    rows += [["ignored", "", f"{shares[IGNORE]:.2%}"]] if IGNORE in shares else []
    some = f" The {_MOST_CLASSES} largest are listed." * (len(classes) > _MOST_CLASSES)
    return [f"Classes:  {len(classes)}, with their shares in {masks} masks.{some}", [["class", "name", "share"], *rows]]


def _tiles(source: FileSource, module: FolderData) -> list[Tile]:
    """Return a few of a source's images, made small, and by preference those with masks."""
    masked = source.with_masks().tolist()
    indices = [masked[place] for place in evenly_spaced(len(masked), COLUMNS)]
    tiles = []
    for index in list(dict.fromkeys([*indices, *evenly_spaced(len(source), COLUMNS)]))[:COLUMNS]:
        try:
            image, labels = source.image(index), source.labels(index) if index in indices else None
        except UnreadableImageError:
            continue
        size = [max(1, round(side * min(1, _TILE / max(image.shape[1:])))) for side in image.shape[1:]]
        image = F.interpolate(as_float(for_model(image, 3, module.rgb_bands))[None], size, mode="area")[0]
        if labels is not None:
            labels = F.interpolate(labels[None, None].float(), size, mode="nearest-exact")[0, 0].long()
        tiles.append(Tile(printable(source.path(index).name), image, labels))
    return tiles
