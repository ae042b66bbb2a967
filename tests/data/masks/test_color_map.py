import pytest

from dclfw import UserError
from dclfw.data.masks.color_map import read_color_map


@pytest.mark.parametrize(
    "text",
    [
        "64 128 64\tstop sign\n0 0 0\t\tVoid\n",
        "\ufeffstop sign,64,128,64\r\n\r\nVoid,0,0,0\r\n",
        "name, r, g, b\nstop sign, 64, 128, 64\nVoid, 0, 0, 0\n,,,\n",
        'sep=;\nID;B;G;R;Class name\n1;0;0;0;Void\n0;64;128;64;"stop sign"\n',
        "# label:color_rgb:parts:actions\nstop sign:64,128,64::\nVoid:0,0,0::\n",
        "#408040 stop sign\nVoid #000000\n",
    ],
)
def test_color_map_forms(tmp_path, text):
    (tmp_path / "map").write_bytes(text.encode())
    colors = read_color_map(tmp_path / "map")
    assert (colors.classes, colors.names) == ({0x408040: 0, 0: 1}, {0: "stop sign", 1: "Void"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2 3\nb 1 2\n", "line 2: cannot read 'b 1 2'"),
        ("a 1 2 300\n", "line 1"),
        ("0 64 128 64\n", "line 1"),
        ("0 64 128 64 road\n", "line 1"),
        ("a 1 2 3\nb 1 2 3\n", "line 2: an earlier class has this color"),
        ("name,r,g,b\n", "lists no colors"),
    ],
)
def test_color_map_mistakes(tmp_path, text, message):
    (tmp_path / "map").write_text(text)
    with pytest.raises(UserError, match=message):
        read_color_map(tmp_path / "map")
