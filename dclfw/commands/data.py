"""``dclfw data``: what a run would find in a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule

from dclfw.base.errors import UnreadableImageError, UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.config.experiment import Experiment
from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.core.geometry import IGNORE
from dclfw.core.pixel_values import for_model
from dclfw.data.files import parts
from dclfw.data.files.skipped import path_in
from dclfw.data.files.source import FileSource
from dclfw.data.layouts.overview import Overview, overview
from dclfw.data.layouts.relatives import relative_lines, relatives_in
from dclfw.datamodules.folder import FolderData
from dclfw.engine.arguments import split_options
from dclfw.engine.results import Result, Table
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.options.commands import DataOptions
from dclfw.pictures.canvas import save
from dclfw.pictures.contact_sheet import COLUMNS, Tile, contact_sheet, tile_of
from dclfw.reports.formatting import printable

_MOST_NAMED = 20  # files, for each reason to leave them out
_MOST_PRINTED = 3  # of those, in the printed line
_MOST_CLASSES = 40


@job()
def data(
    root: PathLike | None = None, overrides: Overrides = None, run_dir: PathLike | None = None, config: Configs = ()
) -> Result:
    """Say which images and masks ``fit`` would use in a folder, and draw a contact sheet of them.

    Args:
        root: The folder.
        overrides: The ``data`` settings, and "images": how many files of each split to open.
        run_dir: Where the sheet is written.
        config: The recipe whose settings apply. By default, ``folder``.
    """
    request = Request.of(config or "folder", overrides, run_dir=run_dir, **{"data.root": root})
    options, rest = split_options(request, DataOptions)
    experiment = Experiment(rest)
    module = experiment.make(experiment.checked["data"], LightningDataModule)
    if not isinstance(module, FolderData):
        raise UserError(f"`dclfw data` describes a folder, and this recipe's data is {type(module).__name__}.")
    module.check()

    sources = _sources_of(module)
    seen = overview(sources, options.images)
    names: dict[int, str] = {}
    for source in sources.values():
        names.update(source.class_names)
    directory = RunDir(experiment.config["run_dir"], "data")
    with directory.owned():
        sheet = _draw_sheet(sources, names, module.rgb_bands, directory.path)

    left_out = _left_out(module, seen)
    details = {**_details(module, sources, seen, names, left_out), "contact_sheet": str(sheet)}
    summary = [
        printable(f"Layout:   {details['layout']}"),
        _split_table(details["splits"]),
        *_image_lines(details, module, seen),
        *map(printable, relative_lines(details["related"])),
        *_class_parts(seen, names),
        *_left_out_lines(left_out, seen),
        f"The contact sheet is {sheet}",
    ]
    return Result(directory.path, {}, details, summary)


def _sources_of(module: FolderData) -> dict[str, FileSource]:
    """Return the splits that have images, ready to be read."""
    splits: dict[str, Any] = {**module.sources._asdict(), "test": module.images.layout.images("test")}
    sources = {split: source for split, source in splits.items() if source is not None and len(source)}
    module.images.choose_reading(sources.values())
    return sources


def _draw_sheet(
    sources: Mapping[str, FileSource], names: dict[int, str], rgb_bands: Sequence[int] | None, directory: Path
) -> Path:
    tiles = {split: _tiles(source, rgb_bands) for split, source in sources.items()}
    return save(contact_sheet(tiles, names), directory / "contact_sheet.png")


def _tiles(source: FileSource, rgb_bands: Sequence[int] | None) -> list[Tile]:
    """Return a few of a source's images, made small, and by preference those with masks."""
    all_masked = source.with_masks().tolist()
    masked = [all_masked[place] for place in evenly_spaced(len(all_masked), COLUMNS)]
    others = [index for index in evenly_spaced(len(source), COLUMNS) if index not in masked]
    tiles = []
    for index in [*masked, *others][:COLUMNS]:
        try:
            image = source.image(index)
            labels = source.labels(index) if index in masked else None
        except UnreadableImageError:
            continue
        tiles.append(tile_of(printable(parts.title_of(source.path(index))), for_model(image, 3, rgb_bands), labels))
    return tiles


def _read_errors(seen: Overview) -> list[str]:
    """Return the error of each file that could not be read, over all splits."""
    return [error for errors in seen.unreadable.values() for error in errors.values()]


def _left_out(module: FolderData, seen: Overview) -> dict[str, list[str]]:
    """Return the files that a run would not use, by the reason."""
    left_out = dict(module.images.layout.left_out())
    if gap := module.images.layout.gap:
        left_out["images related to held-out ones"] = [str(gap.path(index)) for index in range(len(gap))]
    if errors := _read_errors(seen):
        left_out["files that cannot be read"] = [str(path_in(error)) for error in errors]
    return left_out


def _class_shares(seen: Overview) -> dict[int, float]:
    """Return the share of the masks' pixels that each class has, and that ``IGNORE`` has."""
    total = sum(seen.pixels.values())
    return {index: count / total for index, count in sorted(seen.pixels.items())}


def _details(
    module: FolderData,
    sources: Mapping[str, FileSource],
    seen: Overview,
    names: Mapping[int, str],
    left_out: Mapping[str, list[str]],
) -> dict[str, Any]:
    """Return what ``--json`` prints about the folder."""
    images = module.images
    shares = _class_shares(seen)
    return {
        "layout": images.layout.describe(),
        "channels": module.channels,
        "classes": [names[index] for index in sorted(names)] or None,
        "splits": {split: _counts(source, seen.unreadable[split]) for split, source in sources.items()},
        "left_out": {reason: len(paths) for reason, paths in left_out.items()},
        "left_out_files": {reason: paths[:_MOST_NAMED] for reason, paths in left_out.items()},
        "class_shares": {str(index): share for index, share in shares.items() if index != IGNORE},
        "ignored_share": shares.get(IGNORE, 0.0) if shares else None,
        "sizes": _sizes(seen),
        "value_range": images.reading.values.record()["range"],
        "nodata": images.reading.values.nodata,
        "opened": seen.sizes.total() + len(_read_errors(seen)),
        "related": relatives_in(images.layout),
        "notes": [*images.layout.notes, *images.layout.mask_notes(), *images.pixel_lines()],
    }


def _counts(source: FileSource, unreadable: Mapping[int, str]) -> dict[str, int]:
    masks = np.setdiff1d(source.with_masks(), list(unreadable))
    return {"images": len(source) - len(unreadable), "masks": len(masks)}


def _sizes(seen: Overview) -> dict[str, tuple[int, int]] | None:
    if not seen.sizes:
        return None
    by_area = sorted(seen.sizes, key=lambda size: size[0] * size[1])
    commonest, _ = seen.sizes.most_common(1)[0]
    return {"smallest": by_area[0], "largest": by_area[-1], "commonest": commonest}


def _split_table(splits: Mapping[str, Mapping[str, int]]) -> Table:
    rows = [[split, str(counts["images"]), str(counts["masks"])] for split, counts in splits.items()]
    return [["split", "images", "masks"], *rows]


def _image_lines(details: Mapping[str, Any], module: FolderData, seen: Overview) -> list[str]:
    lines = []
    if details["sizes"]:
        sizes = {key: f"{width} x {height}" for key, (width, height) in details["sizes"].items()}
        if len(seen.sizes) > 1:
            lines.append(f"Sizes:    from {sizes['smallest']} to {sizes['largest']}, most often {sizes['commonest']}")
        else:
            lines.append(f"Sizes:    {sizes['commonest']}")
    if module.images.values is None:
        lines.append(f"Channels: {module.channels}, from 0 to 255")
    else:
        lines.append(f"Channels: {module.channels}")
    if module.monitor_root is not None:
        lines.append(f"Diagnostics are measured on {len(module.monitor_sources.val)} images of {module.monitor_root}.")
    if seen.sizes.total() < sum(counts["images"] for counts in details["splits"].values()):
        lines.append(f"{details['opened']} images were opened. --images N opens up to N in each split.")
    return [*lines, *details["notes"]]


def _class_parts(seen: Overview, names: Mapping[int, str]) -> list[str | Table]:
    """Return a line about the classes, and a table of the largest."""
    shares = _class_shares(seen)
    if not shares:
        return ["Classes:  none, as there are no masks"]
    largest_first = sorted({*shares, *names} - {IGNORE}, key=lambda index: -shares.get(index, 0))
    line = f"Classes:  {len(largest_first)}, with their shares in {seen.masks} masks."
    if len(largest_first) > _MOST_CLASSES:
        line += f" The {_MOST_CLASSES} largest are listed."
    table = [["class", "name", "share"]]
    for index in sorted(largest_first[:_MOST_CLASSES]):
        table.append([str(index), printable(names.get(index, "")), f"{shares.get(index, 0):.2%}"])
    if IGNORE in shares:
        table.append(["ignored", "", f"{shares[IGNORE]:.2%}"])
    return [line, table]


def _left_out_lines(left_out: Mapping[str, list[str]], seen: Overview) -> list[str]:
    if not left_out:
        return ["Nothing is left out."]
    lines = ["Left out:"]
    for reason, paths in left_out.items():
        examples = ", ".join(paths[:_MOST_PRINTED])
        if len(paths) > _MOST_PRINTED:
            examples += ", ..."
        lines.append(printable(f"  {len(paths)} {reason}: {examples}"))
    for error in _read_errors(seen)[:_MOST_NAMED]:
        lines.append(printable(f"  {error}"))
    return lines
