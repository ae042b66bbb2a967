import json
from pathlib import Path

import numpy as np
import pytest

from support import TINY, metrics, write_folder

SMALL_FOLDER = ("--config", "folder", "--model.encoder.name", "test_resnet", "--vars.view", 64, "--data.batch_size", 4)


def test_the_papers_four_windows(cli, drawn):
    flags = ("--config", "synthetic", "--data.train_size", 8, "--data.batch_size", 8, "--data.val_size", 32)
    result = json.loads(cli("inspect", *flags, "--sweep", "size=1,3,5,27", "--json").out)
    rows = result["results"]
    assert [round(row["pairs/mu_k1"], 2) for row in rows] == [1, 0.59, 0.18, 0]
    assert [row["pairs/alpha"] for row in rows] == pytest.approx([0, 0.14, 0.27, 0.71], abs=0.03)
    assert [row["pairs/components"] for row in rows] == [196, 1, 1, 1]
    assert (rows[0]["pairs/bound"], result["best"]) == (None, 5)
    *curves, star = (line.get_xydata() for axes in drawn(result["figure"]) for line in axes.lines)
    for curve, key in zip(curves, ("pairs/alpha", "pairs/mu_k1", "pairs/bound"), strict=True):
        np.testing.assert_allclose(curve.T, np.array([[1, 3, 5, 27], [row[key] for row in rows]], float), atol=1e-6)
    np.testing.assert_allclose(star, [[5, rows[2]["pairs/bound"]]], atol=1e-6)


@pytest.mark.slow
def test_inspect_agrees_with_fit_and_writes_only_its_figure(cli, masked_folder):
    flags = (*SMALL_FOLDER, "--data.root", masked_folder, "--data.views.crop.min_overlap", 0, *TINY[-4:])
    flags += ("--data.epoch_size", 16, "--pictures.every_n_epochs", 0, "--probe.every_n_epochs", 0)
    result = json.loads(cli("inspect", *flags, "--json", "--run_dir", "seen").out)
    cli("fit", *flags, "--run_dir", "a")
    expected = {key: value for key, value in metrics("a")[-1].items() if key.startswith("pairs/")}
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert 0 < result["pairs/empty_share"] < 1
    assert [path.name for path in Path("seen").glob("[!.]*")] == ["inspect.png"]


def test_without_masks_alpha_is_explained_and_so_is_a_mix_of_strategies(cli, tmp_path):
    write_folder(tmp_path / "photos", {"a": 4}, masks=False)
    out = cli("inspect", *SMALL_FOLDER, "--data.root", "photos", "--sweep", "model.strategy=Identity,Distance").out
    assert all(text in out for text in ("components", "--data.monitor_root", "compare with care", "sweep.png"))


@pytest.mark.slow
def test_a_strategy_is_drawn_without_masks(cli, unlabelled):
    out = cli("inspect", *SMALL_FOLDER, "--data.root", unlabelled / "images").out
    assert all(text in out for text in ("pairs/components", "--data.monitor_root", "inspect.png"))


def test_a_strategy_without_pairs(cli, masked_folder):
    flags = (*SMALL_FOLDER, "--data.root", masked_folder, "--model.strategy.threshold", 1e-9, "--json")
    result = json.loads(cli("inspect", *flags).out)
    assert (result["pairs/empty_share"], result["pairs/mu_k1"], result["pairs/components"]) == (1, None, None)
    assert any("singular value" in note for note in result["notes"])


@pytest.mark.parametrize("sweep", ["size=3,5", "data.noise=0.1,0.5"])
def test_the_bound_marks_nothing_where_it_is_not_known_to_hold(cli, drawn, masked_folder, sweep):
    real = (*SMALL_FOLDER, "--data.root", masked_folder, "--model.strategy", "Neighborhood", "--vars.view", 128)
    result = json.loads(cli("inspect", *(TINY if "noise" in sweep else real), "--sweep", sweep, "--json").out)
    assert any(isinstance(row["pairs/bound"], float) for row in result["results"])
    assert (result["best"], "lowest" in result["recommendation"]) == (None, False)
    assert [len(axes.lines) for axes in drawn(result["figure"])] == [2, 1]
