"""Reading the XML files in which Pascal VOC has an image's boxes."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from dclfw.base.errors import UserError

_IS_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocObject(NamedTuple):
    """One object of an annotation."""

    name: str
    box: tuple[float, float, float, float]
    """(x0, y0, x1, y1): edges, in pixels from the image's corner."""
    is_difficult: bool


class Annotation(NamedTuple):
    """One XML file."""

    size: tuple[int, int] | None
    """The image's width and height, if the file gives them."""
    objects: list[VocObject]


def read_annotation(path: Path) -> Annotation:
    """Read an image's XML file."""
    root = _parse(path)
    objects = [
        _read_object(element, f"{path}, object {number}") for number, element in enumerate(root.findall("object"), 1)
    ]
    width = _side(root, "size/width", path)
    height = _side(root, "size/height", path)
    return Annotation((width, height) if width and height else None, objects)


def _parse(path: Path) -> ElementTree.Element:
    """Return a file's root element, with all tags in lowercase and without a namespace."""
    try:
        root = ElementTree.parse(path).getroot()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML: {error}. Repair the file, and save it as UTF-8.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise UserError(f"{path} is not a Pascal VOC annotation: it must start with <annotation>, not <{root.tag}>.")
    return root


def _read_object(element: ElementTree.Element, where: str) -> VocObject:
    x0, y0, x1, y1 = (_number(element, f"bndbox/{tag}", where) for tag in ("xmin", "ymin", "xmax", "ymax"))
    name = _text(element, "name")
    difficult = _text(element, "difficult").lower()
    if not name or difficult not in _IS_DIFFICULT or x1 < x0 or y1 < y0:
        raise UserError(f"{where} needs a <name>, a <difficult> of 0 or 1, and each minimum below its maximum.")
    box = max(x0 - 1, 0), max(y0 - 1, 0), x1, y1  # VOC counts pixels from 1, and includes both ends
    return VocObject(name, box, _IS_DIFFICULT[difficult])


def _side(root: ElementTree.Element, tag: str, path: Path) -> int:
    """Return the image's width or height, or 0 if the file does not give it."""
    return round(_number(root, tag, str(path))) if _text(root, tag) else 0


def _number(element: ElementTree.Element, tag: str, where: str) -> float:
    text = _text(element, tag)
    with suppress(ValueError):
        number = float(text)
        if math.isfinite(number):
            return number
    raise UserError(f"{where}: <{tag}> must be a number such as 48 or 48.5, not '{text}'.")


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(tag, "").strip()
