"""Finding the files in which LabelMe, YOLO and Label Studio keep a set's labels."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dclfw.base.errors import UserError
from dclfw.base.spacing import evenly_spaced
from dclfw.base.tables import read_table
from dclfw.data.discovery import words
from dclfw.data.discovery.stems import stem_of
from dclfw.data.discovery.written_paths import WrittenPaths
from dclfw.data.masks import label_studio, labelme, yolo
from dclfw.data.masks.layers import LayerMasks
from dclfw.data.masks.source import MaskFiles, MaskOptions, Masks

BRUSH_FILE = re.compile(
    r"task-(?P<task>\d+)-annotation-(?P<annotation>\d+)-by-.*?-(?P<tag>[^-]+)-(?P<name>.+)-\d+\.\w+"
)
"""The name of a region in Label Studio's exports of brush labels to PNG or NumPy."""

_OPENED_FILES = 64  # of which one must be the tool's
_MOST_EXPORTS = 8
_FORMAT_WORDS = frozenset({"json", "jsons", "txt", "labelme", "yolo", "jpeg"})


class Labels(NamedTuple):
    """Labels that are not one picture for each image."""

    files: dict[str, str]
    """The file of each image that has labels."""
    reader: Callable[[MaskFiles, MaskOptions], Masks]


def shape_labels(root: Path, images: Sequence[str], others: Sequence[str]) -> Labels | None:
    """Return the labels of some images that are among the ``others``, if there are any. Paths are from the root."""
    jsons = [path for path in others if path.lower().endswith(".json")]
    by_image = _beside(images, jsons)
    if _any_is(root, by_image, labelme.is_labelme):
        return Labels(by_image, labelme.LabelMeMasks)
    by_image = _beside(images, [path for path in others if path.lower().endswith(".txt")])
    if _any_is(root, by_image, yolo.has_polygons):
        are_poses = any("kpt_shape" in settings for _, settings in yolo.settings_among(root, others))
        return None if are_poses else Labels(by_image, yolo.YoloMasks)
    exports = _exports(root, jsons)
    if not any(task.regions for _, task in exports):
        return None
    paths = WrittenPaths(images)
    found = {paths.find(task.image): (path, task.regions) for path, task in exports if task.regions is not None}
    regions = {root / image: own for image, (_, own) in found.items() if image is not None}
    if not regions:
        path, task = exports[0]
        raise UserError(f"{root / path} labels images such as {task.image}, and none is in {root}. Put them there.")
    files = {image: path for image, (path, _) in found.items() if image is not None}
    return Labels(files, partial(label_studio.LabelStudioMasks, regions=regions))


def brush_labels(root: Path, images: Sequence[str], brushes: Sequence[str], others: Sequence[str]) -> Labels:
    """Return the labels in Label Studio's ``brushes``, which name their tasks and not their images."""
    by_task = _images_of_tasks(root, images, others)
    annotations: dict[int, dict[int, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
    for path in brushes:
        match = BRUSH_FILE.fullmatch(path.rpartition("/")[2])
        assert match is not None
        annotations[int(match["task"])][int(match["annotation"])].append((match["name"], path))
    last = {by_task[task]: own[max(own)] for task, own in annotations.items() if task in by_task}
    if not last:
        raise UserError(
            f"{root / brushes[0]} is from Label Studio, and does not say which image its task is. Export the project "
            f"as JSON or CSV too, and put that file and the images into {root}."
        )
    layers = {own[0][1]: own for own in last.values()}
    return Labels({image: own[0][1] for image, own in last.items()}, partial(LayerMasks, layers=layers))


def _images_of_tasks(root: Path, images: Sequence[str], others: Sequence[str]) -> dict[int, str]:
    """Return each task's image, by an export in JSON or CSV, or by an image that is called task-N."""
    written = {task.number: task.image for _, task in _exports(root, [path for path in others if _is(path, ".json")])}
    for path in [path for path in others if _is(path, ".csv", ".tsv")][:_MOST_EXPORTS]:
        written |= _tasks_in_table(root / path)
    paths = WrittenPaths(images)
    by_task = {task: found for task, image in written.items() if (found := paths.find(image))}
    for image in images:
        if match := re.fullmatch(r"task-(\d+)", stem_of(image.rpartition("/")[2])):
            by_task.setdefault(int(match[1]), image)
    return by_task


def _tasks_in_table(path: Path) -> dict[int, str]:
    """Return the image of each task in Label Studio's CSV export, which a spreadsheet may have saved again."""
    written = {}
    header: list[str] = []
    for _, cells in read_table(path):
        if "id" in map(str.lower, cells):
            header = [cell.lower() for cell in cells]
        fields = dict(zip(header, cells, strict=False))
        number = re.fullmatch(r"(\d+)([.,]0*)?", fields.get("id", ""))
        if number and (image := label_studio.image_in(fields)):
            written[int(number[1])] = image
    return written


def _is(path: str, *endings: str) -> bool:
    return path.lower().endswith(endings)


def _exports(root: Path, jsons: Sequence[str]) -> list[tuple[str, label_studio.Task]]:
    """Return the tasks in Label Studio's exports, each with its file. A later export comes later."""
    nearest = sorted(jsons, key=lambda path: path.count("/"))[:_MOST_EXPORTS]
    lists = [path for path in sorted(nearest) if _begins_a_list(root / path)]
    return [(path, task) for path in lists for task in label_studio.tasks_in(root / path)]


def _begins_a_list(path: Path) -> bool:
    """Tell without reading it whole whether a JSON file may be a list."""
    try:
        with path.open("rb") as file:
            return b"[" in file.read(64).partition(b"{")[0]
    except OSError:
        return False


def _any_is(root: Path, by_image: dict[str, str], test: Callable[[Path], bool]) -> bool:
    paths = list(by_image.values())
    return any(test(root / paths[place]) for place in evenly_spaced(len(paths), _OPENED_FILES))


def _beside(images: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    """Return each image's file, which has its name in the same folder, or in one such as labels in place of images."""
    if not files:
        return {}
    by_name = defaultdict(list)
    for file in files:
        by_name[stem_of(file.rpartition("/")[2])].append(file)
    found = {}
    for image in images:
        folder, _, name = image.rpartition("/")
        namesakes = by_name.get(stem_of(name)) or by_name.get(name, [])
        placed = [file for file in namesakes if _place(file.rpartition("/")[0]) == _place(folder)]
        if len(placed) > 1:
            raise UserError(f"{image} has more than one file of labels: {' and '.join(placed)}. Keep one of them.")
        if placed:
            found[image] = placed[0]
    return found


def _place(folder: str) -> list[str]:
    """Return the names on a folder's path, less those that only say what kind of files it holds."""
    place = []
    for name in folder.split("/"):
        own = [word for word in words.words_of(name) if word not in _FORMAT_WORDS]
        if split := words.split_of(own):
            place.append(split)
        elif words.unknown(own):
            place.append(name.casefold())
    return place
