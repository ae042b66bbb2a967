import pytest

from dclfw.config.sweep import parse_sweep
from support import TINY


def test_ranges_include_their_end():
    assert parse_sweep("size=1:7:2") == ("model.strategy.size", ["1", "3", "5", "7"])
    assert parse_sweep("data.noise=0.1:0.3:0.1").values() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("text", "key", "texts"),
    [
        ("init_from=untrained:resnet18", "init_from", ["untrained:resnet18"]),
        ("data.views.crop.scale = [0.1,0.2], [0.5,1]", "data.views.crop.scale", ["[0.1,0.2]", "[0.5,1]"]),
        ("model.strategy=Mix([A,B(1,2)]),C", "model.strategy", ["Mix([A,B(1,2)])", "C"]),
    ],
)
def test_a_value_may_be_a_name_a_list_or_a_call(text, key, texts):
    assert parse_sweep(text) == (key, texts)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("size", "names no values"),
        ("size=1:b", "not a range"),
        ("size=1,,3", "an empty value"),
        ("size=1:9:0", "0 values"),
        ("size=1:2", "odd"),
        ("sise=1", "'size'"),
    ],
)
def test_a_bad_sweep(cli, sweep, message):
    assert message in cli("inspect", *TINY, "--sweep", sweep, status=2).err
