from dclfw.config.expressions import parse_call
from dclfw.config.registry import load_plugins


def test_calls_nest():
    load_plugins([])
    expected = {"class_path": "TopK", "k": 2, "within": {"class_path": "Neighborhood", "size": 5, "circular": True}}
    assert parse_call("TopK(2, within=Neighborhood(5, circular=true))") == expected
