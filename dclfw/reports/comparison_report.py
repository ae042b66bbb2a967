"""A comparison's ``results.csv``, ``report.html`` and tables."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dclfw.base.files import write_csv
from dclfw.loggers.metrics_csv import KEYS
from dclfw.metrics.health import MIOU
from dclfw.pictures.canvas import BLUE, GRAY, GREEN, ORANGE, panels, to_pixels
from dclfw.reports import comparison, page
from dclfw.reports.comparison import Candidate, Outcome, Round

_SHOWN = (MIOU, "pairs/alpha", "pairs/mu_k1", *comparison.SURROGATES)
_MARKERS = "os^Dv<>pXP"
_MIXED = (
    "* Unaligned: its mu_k1 is a singular value, where the others have an eigenvalue. Compare their bounds with care."
)
_SCALES = "Losses with different [numbers] are on different scales, and cannot be compared."


def write_comparison(
    directory: Path, outcomes: Sequence[Outcome], rounds: Sequence[Round] = ()
) -> tuple[dict[str, list[list[str]]], dict[str, Any]]:
    """Write the files, and give the tables by title and the same as data.

    If the candidates were halved in ``rounds``, only those of the last were trained alike, and the verdict is on them.
    """
    keys = [*KEYS, *sorted({key for run in outcomes for key in run.values} - set(KEYS))]
    rows = [[run.name, run.seed, *map(run.values.get, keys), run.error] for run in outcomes]
    write_csv(directory / "results.csv", [["strategy", "seed", *keys, "error"], *rows])

    candidates, untrained = comparison.candidates_of(outcomes), comparison.untrained_of(outcomes)
    finalists = rounds[-1].candidates if rounds else candidates
    winner, reason = comparison.recommend(finalists, untrained)
    found = {} if rounds else comparison.correlations(candidates)
    notes = [_MIXED] * _is_mixed(finalists) + [_SCALES] * (len(comparison.by_loss_scale(finalists)) > 1)
    notes += [f"{run.name}, seed {run.seed}, failed: {run.error}" for run in outcomes if run.error]
    tables = {"Each candidate's score after each round": _rounds_table(rounds)} if rounds else {}
    tables["Mean and standard deviation over seeds"] = _table(finalists, untrained)
    if found:
        lines = [[key, str(c.rows), f"{c.rho:+.2f}", f"{c.low:+.2f} to {c.high:+.2f}"] for key, c in found.items()]
        tables["Rank correlation with the probe's mIoU"] = [["metric", "rows", "rho", "95% interval"], *lines]

    parts = [page.verdict(reason, True if winner else None, is_headline=True)]
    if comparison.ranked(finalists) and not (rounds and any(run.error for run in outcomes)):
        command = shlex.join(["dclfw", "fit", "--config", str(directory / "best.yaml")])
        parts += [page.heading("What to do next"), page.commands("Train the leader in full:", [command])]
    parts += [page.heading(title) + page.table(table) for title, table in tables.items()] + [page.bullets(notes)]
    parts += [page.heading("The paper's measures"), page.grid(_planes(finalists))] if finalists else []
    page.write_page(directory / "report.html", directory.name, parts)
    summary = [
        {
            "strategy": row.name,
            "seeds": len(row.rows),
            **{key: {"mean": row.mean(key), "std": row.spread(key)} for key in keys},
        }
        for row in (untrained, *candidates)
    ]
    correlations = {key: value._asdict() for key, value in found.items()}
    return tables, {
        "winner": winner,
        "leader": next((candidate.name for candidate in comparison.ranked(finalists)), None),
        "measure": comparison.common_measure(finalists),
        "recommendation": reason,
        "rounds": [{"steps": each.steps, "scores": each.scores()} for each in rounds],
        "notes": notes,
        "rows": summary,
        "correlations": correlations,
    }


def _rounds_table(rounds: Sequence[Round]) -> list[list[str]]:
    scores = [each.scores() for each in rounds]
    names = dict.fromkeys(name for found in reversed(scores) for name in found)
    rows = [[name, *(f"{found[name]:.3f}" if name in found else "-" for found in scores)] for name in names]
    return [[comparison.common_measure(rounds[0].candidates) or "", *(f"{each.steps} steps" for each in rounds)], *rows]


def _is_mixed(candidates: Sequence[Candidate]) -> bool:
    return len({candidate.aligned for candidate in candidates}) > 1


def _label(candidate: Candidate, candidates: Sequence[Candidate]) -> str:
    return candidate.name + (" *" if _is_mixed(candidates) and not candidate.aligned else "")


def _table(candidates: Sequence[Candidate], untrained: Candidate) -> list[list[str]]:
    keys = [key for key in _SHOWN if any(candidate.values(key) for candidate in candidates)]
    scales = [group[0].loss_scale for group in comparison.by_loss_scale(candidates)]

    def cell(row: Candidate, key: str) -> str:
        mean, spread = row.mean(key), row.spread(key)
        if math.isnan(mean):
            return "-"
        digits = 1 if key == "features/effective_rank" else 3
        text = f"{mean:.{digits}f}" + (f" ± {spread:.{digits}f}" if spread > 0 else "")
        return text + (f" [{scales.index(row.loss_scale) + 1}]" if key == "val/loss" and len(scales) > 1 else "")

    rows = [untrained] * bool(untrained.rows) + list(candidates)
    header = ["", "seeds", *(key.partition("/")[2] for key in keys)]
    return [header, *([_label(row, candidates), str(len(row.rows)), *(cell(row, key) for key in keys)] for row in rows)]


def _planes(candidates: Sequence[Candidate]) -> list[str]:
    parts = []
    alpha = next(
        (key for key in ("pairs/alpha", "pairs/alpha_estimate") if any(c.values(key) for c in candidates)), None
    )
    if alpha is not None:
        figure, axes = _scatter(candidates, candidates, "pairs/mu_k1", alpha)
        top = 1.15 * max(candidate.mean(alpha) for candidate in candidates if candidate.values(alpha)) + 0.02
        for bound in (0.25, 0.5, 1, 2):
            axes.plot([0, 1], [bound / 2, 0], color=GRAY, linewidth=0.6, linestyle=":")
        axes.set_ylim(-0.03 * top, top)
        caption = "Label error against mu_k1. Each mark is a run. The dotted lines are bounds of 0.25, 0.5, 1 and 2."
        parts.append(page.picture(to_pixels(figure), caption))
    groups = comparison.by_loss_scale(candidates)
    for number, group in enumerate(groups, start=1):
        figure, _ = _scatter(group, candidates, "val/loss", "features/pcr")
        caption = f"PCR against loss{f' [{number}]' * (len(groups) > 1)}. Neither predicts mIoU on real images."
        parts.append(page.picture(to_pixels(figure), caption))
    return parts


def _scatter(shown: Sequence[Candidate], everyone: Sequence[Candidate], x: str, y: str) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(1, 4.4, 3.6 + 0.19 * len(shown))  # with the legend below, it fits a phone
    axes.set(xlabel=x, ylabel=y)
    axes.margins(0.15)
    dots, labels = [], []
    for place, candidate in enumerate(everyone):
        if candidate in shown and candidate.values(x) and candidate.values(y):
            # Hollow and of different shapes, because candidates with the same pairs lie on each other.
            style: dict[str, Any] = {
                "marker": _MARKERS[place % len(_MARKERS)],
                "color": (BLUE, ORANGE, GREEN)[place % 3],
            }
            dots += axes.plot(candidate.values(x), candidate.values(y), linestyle="", fillstyle="none", ms=9, **style)
            labels.append(_label(candidate, everyone))
    legend = figure.legend(dots, labels, loc="outside lower left", frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure, axes
