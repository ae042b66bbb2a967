import pytest

from dclfw.config.sweep import parse_sweep
from support import TINY


def test_ranges_include_their_end():
    assert parse_sweep("size=1:7:2") == ("model.strategy.size", ["1", "3", "5", "7"])
    assert parse_sweep("data.noise=0.1:0.3:0.1").values() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("size", "names no values"),
        ("size=a:b", "not a range"),
        ("size=1:9:0", "0 values"),
        ("size=1:2", "odd"),
        ("sise=1", "'size'"),
    ],
)
def test_a_bad_sweep(cli, sweep, message):
    assert message in cli("inspect", *TINY, "--sweep", sweep, status=2).err
