from dclfw.loggers.metrics_csv import MetricsCSV, read_metrics


def test_a_metrics_name_cannot_become_a_formula(tmp_path):
    MetricsCSV(tmp_path).log_metrics({"=1+1": -2.0, "epoch": 0})
    assert (tmp_path / "metrics.csv").read_text().splitlines()[0].endswith(",'=1+1")
    assert read_metrics(tmp_path / "metrics.csv") == {0: {"=1+1": -2}}
