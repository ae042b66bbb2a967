"""Telling a folder's layout from its files."""

import os
from collections.abc import Iterable
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.data.discovery.sorting import Named
from dclfw.data.layouts.base import Layout
from dclfw.data.layouts.coco import CocoLayout, coco_files
from dclfw.data.layouts.folder import FolderLayout
from dclfw.data.layouts.hold_out import HoldOut
from dclfw.data.layouts.voc import VocLayout, voc_years
from dclfw.data.masks.color_map import read_color_map
from dclfw.data.masks.source import MaskOptions


def open_layout(
    root: Path,
    ignore_index: int | None = 255,
    color_map: str | None = None,
    hold_out: HoldOut = "name",
    named: Named | None = None,
    with_masks: bool = True,
    apart: Iterable[str] = (),
) -> Layout:
    """Open the folders that are ``named``, or Pascal VOC, or COCO, or else any folder without the files ``apart``."""
    colors = read_color_map(Path(color_map).expanduser()) if color_map else None
    options, layout = MaskOptions(ignore_index, colors, with_masks), Layout(root)
    try:
        os.scandir(root).close()
        if not named and voc_years(root):
            layout = VocLayout(root, options)
        elif not named and coco_files(root, "train"):
            layout = CocoLayout(root)
        else:
            layout = FolderLayout(root, options, named or {}, apart)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"The data folder {root} does not exist. Give a folder of images as --data.root.") from None
    except OSError as error:
        raise UserError(f"Cannot list {error.filename or root}: {error.strerror}.") from error
    layout.hold_out = hold_out
    return layout
