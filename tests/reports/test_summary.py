"""A comparison's tables and plots for a paper."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest

from dclfw.reports.comparison import Candidate, Outcome
from dclfw.reports.comparison_report import summary_of
from dclfw.reports.leads import ByImage
from dclfw.reports.summary import Summary
from dclfw.reports.sweep_plots import sweep_figures

HOSTILE = r"=[a_b|c] 5% & $x^2$ #{~} \input{x} <b>*"
NO_START = Candidate("untrained", "", True, [])


def candidate(name, scores, base="", **swept):
    rows = [{"probe/miou": score, "pairs/bound": float("inf"), "pairs/mu_k1": -0.25} for score in scores]
    counts = [[[[round(100 * score), 100, 100]] * 2] * 6 for score in scores]
    by_image = [{"probe/miou": ByImage(own, None, list(range(6)))} for own in counts]
    return Candidate(name, "", True, rows, by_image, base=base, swept=swept)


def written(*candidates):
    return [path.read_text() for path in Summary(candidates, NO_START).write(Path())]


def test_only_a_real_lead_is_marked():
    table, markdown, latex = written(candidate("a", [0.6, 0.61, 0.62]), candidate("b", [0.4, 0.42, 0.41]))
    assert "| a | 3 | **61.0** ± 1.0 | -0.250 ± 0.000 | inf |" in markdown
    assert r"a & 3 & \textbf{61.0} $\pm$ 1.0 & $-$0.250 $\pm$ 0.000 & $\infty$ \\" in latex
    first, second = csv.DictReader(table.splitlines())
    assert (first["best on"], second["best on"], first["seeds"]) == ("probe/miou", "", "3")
    assert float(second["probe/miou std"]) == pytest.approx(0.01)

    table, markdown, latex = written(candidate("a", [0.6, 0.4, 0.62]), candidate("b", [0.4, 0.6, 0.41]))
    assert "**" not in markdown
    assert "textbf" not in latex
    assert not any(row["best on"] for row in csv.DictReader(table.splitlines()))


def test_a_start_that_only_one_run_has_probed_still_has_to_be_beaten():
    def runs(name, score, start):
        by_image = {"probe/miou": candidate(name, [score]).by_image[0]["probe/miou"]}
        values = {"probe/miou": score, "evaluate/knn_miou": 0.1}
        untrained = {**start, "evaluate/knn_miou": 0.9}
        return [Outcome(name, seed, "", True, values, untrained, None, True, True, by_image) for seed in range(2)]

    summary = summary_of([*runs("a", 0.33, {"probe/miou": 0.43}), *runs("b", 0.25, {})])
    assert (summary.rows[0].values("probe/miou"), summary.best["probe/miou"]) == ([0.43], None)


def test_a_name_stays_text():
    table, markdown, latex = written(candidate("a", [0.5]), candidate(HOSTILE, [0.4]))
    assert table.splitlines()[2].startswith("'=")
    assert r"| =\[a\_b\|c\] 5% \& \$x^2\$ #{\~} \\input{x} \<b\>\* |" in markdown
    assert r"5\% \& \$x\textasciicircum{}2\$ \#\{\textasciitilde{}\} \textbackslash{}input\{x\}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles():
    written(candidate("a", [0.6, 0.61]), *(candidate(name, [0.4, 0.41]) for name in (HOSTILE, "[1]", "*é λ ð")))
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{summary}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout


def test_a_plot_has_a_line_for_each_strategy_and_a_level_for_a_baseline():
    swept = [
        candidate(f"{base} {k}", [k / 1000 + add], base, k=str(k), loss="x")
        for base, add in (("A", 0), ("B", 0.1))
        for k in (400, 4, 40)
    ]
    figures = sweep_figures(Summary([*swept, candidate("C", [0.3], "C")], NO_START))
    assert list(figures) == ["k"]
    axes = figures["k"].axes[0]
    assert (axes.get_xscale(), axes.get_ylabel()) == ("log", "probe mIoU (%)")
    assert axes.containers[1].lines[0].get_xydata().flatten().tolist() == pytest.approx([4, 10.4, 40, 14, 400, 50])
    assert list(axes.lines[-1].get_ydata()) == [30, 30]
    assert [text.get_text() for text in figures["k"].legends[0].get_texts()] == ["A loss=x", "B loss=x", "C"]
