import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from support import MINIATURE, SAME_COLUMN, TINY, UNMEASURED, comparison_rows, metrics


@pytest.mark.slow
def test_strategies_share_seeds_and_a_group_and_resume(cli, launched):
    command = ("compare", *TINY, "--strategies", "Identity", "Neighborhood(size=5)", "--seeds", 2, "--run_dir", "c")
    result = json.loads(cli(*command, "--json").out)
    rows = comparison_rows()
    assert [(row["strategy"], row["seed"]) for row in rows] == [
        (name, seed) for seed in "01" for name in ("Identity", "Neighborhood(size=5)")
    ]
    assert float(rows[1]["pairs/mu_k1"]) == pytest.approx(0.176011, abs=1e-6)
    assert float(rows[2]["probe/miou"]) == metrics("c/Identity-seed1")[0]["probe/miou"]
    untrained, identity, _ = result["rows"]
    values = [float(row["probe/miou"]) for row in rows[::2]]
    score = identity["probe/miou"]
    assert (score["mean"], score["std"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert score["low"] < min(values) < max(values) < score["high"]
    assert untrained["probe/miou"]["mean"] == pytest.approx(
        np.mean([metrics(f"c/Identity-seed{s}")[-1]["probe/miou"] for s in "01"])
    )
    assert {yaml.safe_load(path.read_text())["wandb"]["group"] for path in Path("c").glob("*/config.yaml")} == {"c"}
    assert Path("c/report.html").read_text().count("<img") == 2
    Path("c/Identity-seed1/metrics.csv").write_text("edited in a spreadsheet")
    assert result["recommendation"] in cli(*command).out
    assert (len(launched), comparison_rows()) == (4, rows)


def test_methods_get_one_budget(cli, launched):
    Path("long.yaml").write_text("extends: synthetic\ntrainer: {max_epochs: 9}\nmodel: MSEContrast")
    Path("short.yaml").write_text("extends: synthetic\ntrainer: {max_epochs: 1}")
    small = ("--data.train_size", 4, "--data.val_size", 2, "--data.batch_size", 4, "--pictures.every_n_epochs", 0)
    flags = (*small, *UNMEASURED, "--wandb.mode", "disabled", "--seeds", 1, "--run_dir", "c")
    out = cli("compare", "--methods", "short.yaml", "long.yaml", *flags).out
    assert max(metrics("c/long.yaml-seed0")) == 0
    assert "different scales" in out
    assert Path("c/report.html").read_text().count("<figcaption>PCR against loss") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--strategies", "Identity", "Neighbourhood"), "'Neighborhood'"),
        (("--strategies", "Neighborhood(4)"), "odd"),
        (("--strategies", "Neighborhood(size=open('x', 'w').name)"), "Cannot read"),
        (("--strategies", "Neighborhood(3"), "Cannot read"),
        (("--strategies", "Identity(1)"), "takes 0"),
        (("--strategies", "Identity", "Identity"), "twice"),
        (("--strategies", "Identity", "--data", "FolderData", "--data.root", "nowhere"), "does not exist"),
        ((), "--strategies"),
    ],
)
def test_mistakes_stop_it_before_any_run(cli, launched, flags, message):
    assert message in cli("compare", "--config", "synthetic", *flags, status=2).err
    assert launched == []


@pytest.mark.slow
def test_a_crash_loses_no_other_run(cli):
    crash = "\nclass Crash(SameColumn):\n    def matrix(self, anchor, target):\n        __import__('os')._exit(7)\n"
    Path("mine.py").write_text(SAME_COLUMN + crash)
    flags = ("--plugins", "mine.py", "--strategies", "Crash", "SameColumn", "--seeds", 1, "--run_dir", "c")
    assert "Crash, seed 0, failed: status 7" in cli("compare", *TINY, *flags, status=1).out
    assert [(bool(row["error"]), row["pairs/per_patch"]) for row in comparison_rows()] == [(True, ""), (False, "14")]


@pytest.mark.slow
def test_table3_has_the_papers_nine_rows(cli, launched, real_data):
    data = {
        "root": real_data / "camvid",
        "ignore_index": 11,
        "probe_size": [96, 128],
        "probe_images": 8,
        "monitor_size": 4,
    }
    settings = {**MINIATURE, **{f"data.{key}": value for key, value in data.items()}, "vars.view": 112}
    flags = [f"--{key}={value}" for key, value in settings.items()]
    result = json.loads(cli("reproduce", "table3", "--config", "cpu", *flags, "--seeds", 1, "--json").out)
    per_patch = [row["pairs/per_patch"]["mean"] for row in result["rows"][2:]]
    assert len(result["rows"]) == 10
    assert per_patch[:4] == per_patch[4:] == sorted(set(per_patch))
    assert result["correlations"]["features/effective_rank"]["rows"] == 9
