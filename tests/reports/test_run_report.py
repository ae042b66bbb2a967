from pathlib import Path

import pytest

from dclfw.reports import run_report
from support import TINY, metrics


def test_the_report_keeps_names_as_text(cli):
    cli("fit", *TINY, "--run_dir", "<b>a", "--wandb.group", "</pre><script>")
    page = Path("<b>a/report.html").read_text()
    assert "<h1>&lt;b&gt;a</h1>" in page
    assert "<script>" not in page
    assert "0.5905" in page


@pytest.mark.parametrize("strategy", ["Neighborhood", "Identity"])  # the second has no finite bound
def test_the_curves_are_the_tables_finite_values(cli, monkeypatch, strategy):
    figures, draw = [], run_report.to_pixels
    monkeypatch.setattr(run_report, "to_pixels", lambda figure: figures.append(figure) or draw(figure))
    cli("fit", *TINY, "--trainer.max_epochs", 2, "--model.strategy", strategy, "--run_dir", "a")
    lines = {line.get_label(): line.get_xydata() for figure in figures for line in figure.axes[0].lines}
    assert Path("a/report.html").read_text().count("<img") == len(figures)
    assert ("pairs/bound" in lines) == (strategy == "Neighborhood")
    assert lines["train/loss"][:, 0].tolist() == [0, 1]
    for key in ("val/loss", "pairs/alpha", "features/pcr", "probe/miou"):
        assert dict(lines[key].tolist()) == pytest.approx({epoch: row[key] for epoch, row in metrics("a").items()})
