"""Each text file reads alike, however a spreadsheet or Windows has saved it."""

import csv
import io
from pathlib import Path

import pytest

from dclfw import Fixed
from dclfw.data.masks.class_names import read_names
from dclfw.data.masks.color_map import read_color_map

NAMES = {0: "forêt", 1: "wall, brick", 2: "road sign"}


@pytest.fixture(params=[",", ";", "\t"])
def delimiter(request):
    return request.param


@pytest.fixture(params=["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def saved(request, delimiter):
    def save(rows, name="classes.csv"):
        width = max(map(len, rows))
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows([*row, *[""] * (width - len(row))] for row in [*rows, []])
        Path(name).write_bytes(text.getvalue().encode(request.param))
        return Path(name)

    return save


@pytest.mark.parametrize(
    "top", [[], [["# my classes"]], [["Name"]], [["Category"]], [["Classes of 2026"], [], ["class_name"]]]
)
def test_a_list_of_names(saved, top):
    assert read_names(saved([*top, *([name] for name in NAMES.values())]), {0, 1, 2}) == NAMES


@pytest.mark.parametrize(
    "top", [[], [["class_id", "class_name"]], [["Mine"], ["ID", "NAME"]], [["Nr", "Klasse"]], [["label", "name"]]]
)
def test_a_numbered_list(saved, top):
    assert read_names(saved([*top, *reversed(NAMES.items())]), {0, 1, 2}) == NAMES


@pytest.mark.parametrize("top", [[], [["name", "r", "g", "b"]], [["My colors"], [], ["Name", "R", "G", "B"]]])
def test_a_table_of_colors(saved, top):
    colors = read_color_map(saved([*top, *([name, 0, 0, 9 * number] for number, name in NAMES.items())]))
    assert (colors.names, colors.classes) == (NAMES, {0: 0, 9: 1, 18: 2})


def test_a_matrix(saved, delimiter):
    half = "0.5" if delimiter == "," else "0,5"
    assert Fixed(str(saved([[half, half], [0, 1]], "b.csv"))).weights.tolist() == [[0.5, 0.5], [0, 1]]


def test_a_class_may_be_called_label():
    Path("classes.txt").write_text("label\nbottle\ncap")
    assert read_names(Path("classes.txt"), {0, 1, 2}) == {0: "label", 1: "bottle", 2: "cap"}
