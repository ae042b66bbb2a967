"""A value of the wrong type is refused by its name, with what was expected and what was given."""

from pathlib import Path

import numpy as np
import pytest

import dclfw
from dclfw import UserError, runs


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("model.strategy.size", "three", "whole number"),
        ("model.projector.hidden", "5", "list"),
        ("model.negatives", "all", "'image' or 'batch'"),
        ("data.sigma", [1, 2, 3], "2 values"),
        ("data.views", "wide", "Crop"),
        ("trainer.max_epochs", "1.5", "whole number or null"),
        ("compile", "maybe", "true or false"),
        ("seed_everything", [1], "whole number"),
        ("model.optimizer.lr", "fast", "a number"),
    ],
)
def test_in_a_flag(key, value, expected):
    with pytest.raises(UserError) as error:
        runs.settings("synthetic", {key: value})
    assert str(error.value).startswith(key)
    assert expected in str(error.value)
    assert repr(value) in str(error.value)


def test_in_an_argument_of_one_of_lightnings_classes():
    with pytest.raises(UserError, match=r"trainer.profiler.extended .*true or false"):
        runs.settings("synthetic", {"trainer.profiler": "SimpleProfiler", "trainer.profiler.extended": "7"})


def test_in_the_flags_of_other_commands(cli):
    assert "knn.neighbors must be a whole" in cli("evaluate", "m", "--knn.neighbors", "x", status=2).err
    assert "size must be a whole" in cli("score", "m", "--size", "x", status=2).err


@pytest.mark.parametrize(
    ("cls", "name", "value", "expected"),
    [
        (dclfw.Neighborhood, "size", "3", "whole number"),
        (dclfw.TopK, "k", 2.5, "whole number"),
        (dclfw.MSEContrast, "strategy", "Identity", "PairStrategy"),
        (dclfw.MSEContrast, "optimizer", 0.1, "Optimizer, a function"),
        (dclfw.SyntheticData, "batch_size", "8", "whole number"),
    ],
)
def test_in_python(cls, name, value, expected):
    with pytest.raises(UserError, match=f"{cls.__name__}'s {name} .*{expected}.*{value!r}"):
        cls(**{name: value})


def test_a_call_and_a_config_are_refused_in_the_same_words():
    with pytest.raises(UserError) as in_call:
        dclfw.Neighborhood(2.5)
    with pytest.raises(UserError) as in_config:
        runs.settings("synthetic", {"model.strategy.size": 2.5})
    assert str(in_call.value).partition("size")[2] == str(in_config.value).partition("size")[2]


def test_what_can_stand_for_a_type_is_taken():
    assert dclfw.Crop([8, np.int64(16)], scale=np.array([0.5, 1])).size == [8, 16]
    assert dclfw.FolderData(Path("photos"), batch_size=np.int32(4)).root == Path("photos")
