from pathlib import Path

from support import TINY


def test_the_report_keeps_names_as_text(cli):
    cli("fit", *TINY, "--run_dir", "<b>a", "--wandb.group", "</pre><script>")
    page = Path("<b>a/report.html").read_text()
    assert "<h1>&lt;b&gt;a</h1>" in page
    assert "<script>" not in page
    assert "0.5905" in page
