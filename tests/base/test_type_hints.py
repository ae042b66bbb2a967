"""A value of the wrong type gets one sentence."""

from pathlib import Path

import numpy as np
import pytest

import dclfw


@pytest.mark.parametrize(
    ("flags", "sentence"),
    [
        (["--model.strategy.size", "three"], "model.strategy.size must be a whole number, not 'three'."),
        (
            ["--model.projector.hidden", "5"],
            "model.projector.hidden must be a list of values (each a whole number), not '5'.",
        ),
        (["--model.negatives", "all"], "model.negatives must be 'image' or 'batch', not 'all'."),
        (["--data.sigma", "[1, 2, 3]"], "data.sigma must be a list of 2 values (each a number), not [1, 2, 3]."),
        (["--data.views", "wide"], "data.views must be a mapping from names to a Crop each or null, not 'wide'."),
        (["--trainer.max_epochs", "1.5"], "trainer.max_epochs must be a whole number or null, not '1.5'."),
        (["--compile", "maybe"], "compile must be true or false, not 'maybe'."),
        (["--seed_everything", "[1]"], "seed_everything must be true or false or a whole number, not [1]."),
        (["--model.optimizer.lr", "fast"], "model.optimizer.lr must be a number, not 'fast'."),
        (
            ["--trainer.profiler", "SimpleProfiler", "--trainer.profiler.extended", "7"],
            "trainer.profiler.extended must be true or false, not '7'.",
        ),
    ],
)
def test_in_a_flag(cli, flags, sentence):
    assert cli("fit", "--config", "synthetic", *flags, status=2).err == f"dclfw: error: {sentence}\n"


def test_in_the_flags_of_other_commands(cli):
    assert (
        "knn.neighbors must be a whole number, not 'x'." in cli("evaluate", "m", "--knn.neighbors", "x", status=2).err
    )
    assert "size must be a whole number, not 'x'." in cli("score", "m", "--size", "x", status=2).err


@pytest.mark.parametrize(
    ("make", "sentence"),
    [
        (lambda: dclfw.Neighborhood("3"), "Neighborhood's size must be a whole number, not '3'."),
        (lambda: dclfw.TopK(2.5), "TopK's k must be a whole number, not 2.5."),
        (
            lambda: dclfw.MSEContrast(strategy="Identity"),
            "MSEContrast's strategy must be a PairStrategy or null, not 'Identity'.",
        ),
        (
            lambda: dclfw.MSEContrast(optimizer=0.1),
            "MSEContrast's optimizer must be an Optimizer, a function or null, not 0.1.",
        ),
        (lambda: dclfw.SyntheticData(batch_size="8"), "SyntheticData's batch_size must be a whole number, not '8'."),
    ],
)
def test_in_python(make, sentence):
    with pytest.raises(dclfw.UserError) as error:
        make()
    assert str(error.value) == sentence


def test_what_can_stand_for_a_type_is_taken():
    assert dclfw.Crop([8, np.int64(16)], scale=np.array([0.5, 1])).size == [8, 16]
    assert dclfw.FolderData(Path("photos"), batch_size=np.int32(4)).root == Path("photos")
