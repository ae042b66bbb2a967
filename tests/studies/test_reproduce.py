import csv
import json
from pathlib import Path

import numpy as np
import pytest

from dclfw.commands import reproduce
from dclfw.data.synthetic import gaussian_mixture_images
from dclfw.options.studies import STUDIES
from dclfw.studies.paper import table1
from dclfw.studies.paper.figure3 import random_growth
from support import TINY, metrics

SMALL = TINY[2:-2]


def test_figure2(cli, drawn):
    result = json.loads(cli("reproduce", "figure2", "--run_dir", "a", "--json").out)
    expected = [1, 0.8047, 0.8047, 0.3333, 0.3333, -0.1381, -0.1381, -0.3333]
    assert result["eigenvalues"] == pytest.approx(expected, abs=1e-4) == result["closed_form"]
    matrix, *noisy = drawn("a/figure2.png")
    assert matrix.images[0].get_array().tolist() == [[(i - j) % 8 in (7, 0, 1) for j in range(8)] for i in range(8)]
    labels = gaussian_mixture_images(1)[1].flatten().tolist()
    assert [[int(text.get_text()) for text in axes.texts] for axes in noisy] == [labels, labels]


def test_random_growth_goes_from_the_identity_to_all_pairs():
    spectra = random_growth(6, seed=0)
    assert len(spectra) == 16
    np.testing.assert_allclose(spectra[[0, 1, -1]], [[1] * 6, [1, 1, 1, 1, 1, 0], [1, 0, 0, 0, 0, 0]], atol=1e-12)


def test_figure3(cli, drawn):
    assert "figure3.png" in cli("reproduce", "figure3", "--seeds", 1).out
    table = np.loadtxt("runs/figure3/figure3_m25.csv", delimiter=",", skiprows=1)
    assert table[[0, -1], 0].tolist() == [25, 625]
    assert (np.diff(table[30::30, 2]) < 0).all(), "mu_2 falls"
    (curves,) = [axes.lines for axes in drawn("runs/figure3/figure3.png") if axes.get_title().startswith("m = 25,")]
    np.testing.assert_allclose(np.transpose([curve.get_ydata() for curve in curves[:25]]), table[:, 1:], atol=1e-6)


def test_the_theorem_holds_and_is_not_vacuous(cli):
    results = json.loads(cli("reproduce", "theorem", "--json").out)["results"]
    assert all(row["probe_error"] <= row["bound"] for row in results)
    assert min(row["bound"] for row in results) < 1


@pytest.mark.slow
def test_table1_is_the_synthetic_recipe_and_resumes(cli, monkeypatch, launched):
    monkeypatch.setattr(table1, "_NOISES", (0.2,))
    monkeypatch.setattr(table1, "_ROWS", ("raw pixels", "untrained", "supervised", "window 5"))
    command = ("reproduce", "table1", *SMALL, "--seeds", 1, "--workers", 1, "--run_dir", "t")
    first = cli(*command).out
    cli("fit", *TINY, "--data.noise", 0.2, "--model.strategy.size", 5, "--run_dir", "a")
    with Path("t/results.csv").open() as file:
        found = {(row["encoder"], row["row"]): float(row["probe/accuracy"]) for row in csv.DictReader(file)}
    assert found["locality", "window 5"] == pytest.approx(metrics("a")[0]["probe/accuracy"])
    assert found["locality", "untrained"] == pytest.approx(metrics("a")[-1]["probe/accuracy"])
    assert found["locality", "raw pixels"] == found["plain", "raw pixels"]
    assert len(set(found.values())) == 7

    launched.clear()
    Path("t/runs/plain-supervised-0.2-0.json").unlink()
    assert cli(*command).out == first
    assert launched == ["plain-supervised-0.2-0"]
    assert "other settings" in cli(*command, "--model.mu", 2, status=2).err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["tabel1"], "'table1'"),
        ([], "figure2"),
        (["figure3", "--seeds", "0"], "--seeds"),
        (["figure2", "--x", "1"], "--x"),
    ],
)
def test_mistakes(cli, args, message):
    assert message in cli("reproduce", *args, status=2).err


def test_each_study_that_the_help_lists_can_be_run():
    assert list(reproduce._STUDIES) == list(STUDIES)
