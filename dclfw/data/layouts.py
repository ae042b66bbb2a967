"""Telling a folder's layout from its files."""

from pathlib import Path

from dclfw.data.coco import CocoLayout, coco_files
from dclfw.data.color_map import read_color_map
from dclfw.data.folder import FolderLayout, MaskFormat
from dclfw.data.labelled import HoldOut, Layout
from dclfw.data.voc import VocLayout, voc_years
from dclfw.errors import UserError


def open_layout(
    root: Path, ignore_index: int | None = 255, color_map: str | None = None, hold_out: HoldOut = "name"
) -> Layout:
    """Pascal VOC, COCO, or else a folder of images with or without masks."""
    if not root.is_dir():
        raise UserError(f"The data folder {root} does not exist. Give a folder of images as --data.root.")
    mask_format = MaskFormat(ignore_index, read_color_map(Path(color_map).expanduser()) if color_map else None)
    layout: Layout
    if voc_years(root):
        layout = VocLayout(root, mask_format)
    else:
        layout = CocoLayout(root) if coco_files(root, "train") else FolderLayout(root, mask_format)
    layout.hold_out = hold_out
    return layout
