"""Telling a folder's layout from its files."""

import os
from collections.abc import Iterable
from pathlib import Path

from dclfw.base.errors import UserError
from dclfw.data.discovery.named_folders import Named
from dclfw.data.files.dividing import Dividing
from dclfw.data.layouts.base import Layout
from dclfw.data.layouts.coco import CocoLayout, coco_files
from dclfw.data.layouts.folder import FolderLayout
from dclfw.data.layouts.hold_out import HoldOut
from dclfw.data.layouts.voc import VocLayout, voc_years
from dclfw.data.masks.fitting import Drawn
from dclfw.data.masks.format import MaskKind
from dclfw.data.masks.source import MaskOptions


def open_layout(
    root: Path,
    ignore_index: int | None = 255,
    color_map: str | None = None,
    hold_out: HoldOut = "group",
    named: Named | None = None,
    with_masks: bool = True,
    apart: Iterable[str] = (),
    *,
    mask_kind: MaskKind | None = None,
    masks_drawn: Drawn | None = None,
    dividing: Dividing | None = None,
) -> Layout:
    """Open a data set as Pascal VOC, or as COCO, or else as any folder.

    Args:
        root: The data set's folder.
        ignore_index: The mask value that marks unlabelled pixels.
        color_map: The file that lists the colors of masks in color.
        hold_out: The rule by which images are held out.
        named: The folders that the user has named. With any, the set is not taken for Pascal VOC or COCO.
        with_masks: Whether the masks are read. If not, they are only kept apart from the images.
        apart: The files below ``root`` that are neither images nor masks, whatever their names say.
        mask_kind: What the masks hold, if the user has said so.
        masks_drawn: On what they were drawn, likewise.
        dividing: How files are divided into planes and windows.
    """
    options = MaskOptions.of(ignore_index, color_map, with_masks)._replace(kind=mask_kind, drawn=masks_drawn)
    layout: Layout
    try:
        os.scandir(root).close()  # so that a wrong path is reported as such
        if not named and voc_years(root):
            layout = VocLayout(root, options)
        elif not named and coco_files(root, "train"):
            layout = CocoLayout(root)
        else:
            layout = FolderLayout(root, options, named or {}, apart, dividing or Dividing())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"The data folder {root} does not exist. Give a folder of images as --data.root.") from None
    except OSError as error:
        raise UserError(f"Cannot list {error.filename or root}: {error.strerror}.") from error
    layout.hold_out = hold_out
    return layout
