import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import yaml

from dclfw.cli import comparing, main
from dclfw.cli.expressions import parse_call
from dclfw.cli.registry import load_plugins
from dclfw.reports import comparison
from dclfw.reports.comparison import Candidate, Outcome
from dclfw.reports.comparison_report import write_comparison
from support import MINIATURE, SAME_COLUMN, TINY, metrics


@pytest.fixture
def launched(monkeypatch):
    """Runs start in this process, which saves importing torch for each."""
    commands = []

    def launch(args, log_path, workers):
        commands.append(args)
        status = main(["fit", *args])
        log_path.write_text(f"status {status}")
        return status

    monkeypatch.setattr(comparing, "launch", launch)
    return commands


def results(directory="c"):
    with Path(directory, "results.csv").open() as file:
        return list(csv.DictReader(file))


def candidate(name, values, key="probe/miou", scale=""):
    return Candidate(name, scale, True, [{key: value} for value in values])


def test_strategies_share_seeds_and_a_group_and_resume(cli, launched):
    command = ("compare", *TINY, "--strategies", "Identity", "Neighborhood(size=5)", "--seeds", 2, "--run_dir", "c")
    result = json.loads(cli(*command, "--json").out)
    rows = results()
    assert [(row["strategy"], row["seed"]) for row in rows] == [
        (name, seed) for seed in "01" for name in ("Identity", "Neighborhood(size=5)")
    ]
    assert float(rows[1]["pairs/mu_k1"]) == pytest.approx(0.176011, abs=1e-6)
    assert float(rows[2]["probe/miou"]) == metrics("c/Identity-seed1")[0]["probe/miou"]
    untrained, identity, _ = result["rows"]
    values = [float(row["probe/miou"]) for row in rows[::2]]
    assert identity["probe/miou"] == pytest.approx({"mean": np.mean(values), "std": np.std(values, ddof=1)})
    assert untrained["probe/miou"]["mean"] == pytest.approx(
        np.mean([metrics(f"c/Identity-seed{s}")[-1]["probe/miou"] for s in "01"])
    )
    assert {yaml.safe_load(path.read_text())["wandb"]["group"] for path in Path("c").glob("*/config.yaml")} == {"c"}
    assert Path("c/report.html").read_text().count("<img") == 2
    assert result["recommendation"] in cli(*command).out
    assert (len(launched), results()) == (4, rows)


def test_methods_get_one_budget(cli, launched):
    Path("long.yaml").write_text("extends: synthetic\ntrainer: {max_epochs: 9}\nmodel: MSEContrast")
    Path("short.yaml").write_text("extends: synthetic\ntrainer: {max_epochs: 1}")
    out = cli(
        "compare", "--methods", "short.yaml", "long.yaml", *TINY[2:-4], *TINY[-2:], "--seeds", 1, "--run_dir", "c"
    ).out
    assert max(metrics("c/long.yaml-seed0")) == 0
    assert "different scales" in out
    assert Path("c/report.html").read_text().count("<h2>PCR against loss") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--strategies", "Identity", "Neighbourhood"), "'Neighborhood'"),
        (("--strategies", "Identity", "Neighborhood(4)"), "odd"),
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


def test_calls_nest():
    load_plugins([])
    expected = {"class_path": "TopK", "k": 2, "within": {"class_path": "Neighborhood", "size": 5, "circular": True}}
    assert parse_call("TopK(2, within=Neighborhood(5, circular=true))") == expected


@pytest.mark.parametrize(
    ("first", "second", "untrained", "winner", "text"),
    [
        ([0.5, 0.6], [0.3, 0.4], [0.2], "a", "Use a"),
        ([0.3, 0.4], [0.5, 0.6], [], "b", "Use b"),
        ([0.5, 0.6], [0.3, 0.55], [0.2], None, "no clear winner: a leads on probe/miou, but its seeds overlap with b"),
        ([0.5], [0.3], [0.2], None, "two seeds"),
        ([0.5, 0.6], [0.3, 0.4], [0.55], None, "does not beat the untrained"),
    ],
)
def test_the_recommendation(first, second, untrained, winner, text):
    found, reason = comparison.recommend([candidate("a", first), candidate("b", second)], candidate("u", untrained))
    assert found == winner
    assert text in reason


@pytest.mark.parametrize("seed", range(3))
def test_rank_correlations_equal_scipys_and_keep_loss_scales_apart(seed):
    table = np.random.default_rng(seed).integers(0, 6, (9, 2)).astype(float)
    rows = [
        Candidate(str(i), "ab"[i < 5], True, [{"probe/miou": y, "features/pcr": x, "val/loss": x}])
        for i, (x, y) in enumerate(table)
    ]
    found = comparison.correlations(rows)
    for key, part in (("features/pcr", table), ("val/loss [1]", table[:5]), ("val/loss [2]", table[5:])):
        assert found[key].rho == pytest.approx(scipy.stats.spearmanr(part).statistic, abs=1e-4)
        assert -1 <= found[key].low <= found[key].rho <= found[key].high <= 1
    assert "val/loss" not in found


def test_the_interval_covers_a_true_zero_about_as_often_as_it_should():
    rng = np.random.default_rng(0)
    samples = (
        [Candidate("", "", True, [{"probe/miou": y, "x": x}]) for x, y in rng.random((9, 2))] for _ in range(400)
    )
    intervals = [comparison.correlation(sample, "x") for sample in samples]
    assert 0.92 < np.mean([interval.low < 0 < interval.high for interval in intervals]) < 0.995


def test_names_stay_text_and_mixed_kinds_are_marked(tmp_path):
    values = {"probe/miou": 0.5, "pairs/alpha": 0.1, "pairs/mu_k1": 0.5, "val/loss": 1.0, "features/pcr": 0.2}
    outcomes = [Outcome("=<script>$\\x$", 0, "", True, values), Outcome("b", 0, "", False, values)]
    tables, data = write_comparison(tmp_path, outcomes)
    assert results(tmp_path)[0]["strategy"] == "'=<script>$\\x$"
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert next(iter(tables.values()))[-1][0] == "b *"
    assert "singular value" in data["notes"][0]


@pytest.mark.slow
def test_a_crash_loses_no_other_run(cli):
    crash = "\nclass Crash(SameColumn):\n    def matrix(self, anchor, target):\n        __import__('os')._exit(7)\n"
    Path("mine.py").write_text(SAME_COLUMN + crash)
    flags = ("--plugins", "mine.py", "--strategies", "Crash", "SameColumn", "--seeds", 1, "--run_dir", "c")
    assert "Crash, seed 0, failed: status 7" in cli("compare", *TINY, *flags, status=1).out
    assert [(bool(row["error"]), row["pairs/per_patch"]) for row in results()] == [(True, ""), (False, "14")]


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
