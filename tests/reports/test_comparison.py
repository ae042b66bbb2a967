import numpy as np
import pytest
import scipy.stats

from dclfw.reports import comparison
from dclfw.reports.comparison import Candidate, Outcome
from dclfw.reports.comparison_report import write_comparison
from support import comparison_rows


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
        rho = found[key].rho
        error = np.sqrt((1 + rho**2 / 2) / (len(part) - 3))  # Bonett and Wright (2000)
        if abs(rho) < 0.8:  # nearer to 1, the interval of so few rows is widened
            expected = np.tanh(scipy.stats.norm.interval(0.95, np.arctanh(rho), error))
            assert (found[key].low, found[key].high) == pytest.approx(tuple(expected), abs=1e-4)
        assert found[key].low <= rho <= found[key].high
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
    tables, data, _ = write_comparison(tmp_path, outcomes)
    assert comparison_rows(tmp_path)[0]["strategy"] == "'=<script>$\\x$"
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert next(iter(tables.values()))[-1][0] == "b *"
    assert "singular value" in data["notes"][0]


def test_notes_speak_only_of_the_candidates_in_the_table(tmp_path):
    outcomes = [Outcome(name, 0, name, name == "a", {"probe/miou": 0.5, "val/loss": 1.0}) for name in "ab"]
    first, second = comparison.candidates_of(outcomes)
    rounds = [comparison.Round(1, [first, second]), comparison.Round(2, [first])]
    assert len(write_comparison(tmp_path, outcomes)[1]["notes"]) == 2
    assert write_comparison(tmp_path, outcomes, rounds)[1]["notes"] == []
