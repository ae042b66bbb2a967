"""A comparison's ``results.csv``, ``report.html`` and tables, and the writing of its summary and plots."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dclfw.base.files import place_for, remove_own, write_csv
from dclfw.loggers.metrics_csv import KEYS
from dclfw.metrics.health import MEASURES, MIOU
from dclfw.pictures.canvas import BLUE, GRAY, GREEN, ORANGE, panels, save, to_pixels
from dclfw.reports import comparison, page
from dclfw.reports.comparison import Candidate, Correlation, Outcome, Round
from dclfw.reports.leads import score_interval
from dclfw.reports.recommendation import recommend
from dclfw.reports.summary import Summary
from dclfw.reports.sweep_plots import sweep_figures

_SHOWN = (MIOU, "pairs/alpha", "pairs/mu_k1", *comparison.SURROGATES)
_MARKERS = "os^Dv<>pXP"
_COLORS = (BLUE, ORANGE, GREEN)
_DRAWN_BOUNDS = (0.25, 0.5, 1, 2)
_MIXED = (
    "* Unaligned: its mu_k1 is a singular value, where the others have an eigenvalue. Compare their bounds with care."
)
_SCALES = "Losses with different [numbers] are on different scales, and cannot be compared."

Table = list[list[str]]


def summary_of(outcomes: Sequence[Outcome], rounds: Sequence[Round] = ()) -> Summary:
    """Return the summary of the candidates that were trained alike: all, or those of a halving's last round."""
    candidates = comparison.candidates_of(outcomes)
    if rounds:
        last = {candidate.name for candidate in rounds[-1].candidates}
        candidates = [candidate for candidate in candidates if candidate.name in last]
    return Summary(candidates, comparison.untrained_of(outcomes))


def write_comparison(
    directory: Path,
    outcomes: Sequence[Outcome],
    rounds: Sequence[Round] = (),
    best: Path | None = None,
    remarks: Sequence[str] = (),
) -> tuple[dict[str, Table], dict[str, Any], list[Path]]:
    """Write the files. Return the tables by their titles, the same findings as data, and the files' paths.

    If the candidates were halved in ``rounds``, only those of the last were trained alike, and the verdict is on them.
    ``best`` is the file with the leader's settings, if there is one. The ``remarks`` join the notes.
    """
    logged = {key for run in outcomes for key in run.values}
    keys = [*KEYS, *sorted(logged - set(KEYS))]
    rows = [[run.name, run.seed, *map(run.values.get, keys), run.error] for run in outcomes]
    results = place_for(directory / "results.csv")
    write_csv(results, [["strategy", "seed", *keys, "error"], *rows])

    candidates = comparison.candidates_of(outcomes)
    untrained = comparison.untrained_of(outcomes)
    summary = summary_of(outcomes, rounds)
    finalists = summary.candidates
    winner, reason = recommend(finalists, untrained)
    correlations = {} if rounds else comparison.correlations(candidates)
    notes = [*_notes(finalists, outcomes), *remarks]
    evaluated = [key for key in summary.best if key.startswith(comparison.EVALUATED)]
    verdicts = {key: recommend(finalists, untrained, key)[1] for key in evaluated}
    figures = sweep_figures(summary)
    published = [*summary.write(directory), *_save_plots(figures, directory)]

    tables = {}
    if rounds:
        tables["Each candidate's score after each round"] = _rounds_table(rounds)
    tables["Mean and standard deviation over seeds, with a score's 95% interval in brackets"] = _means_table(
        finalists, untrained, _SHOWN
    )
    if scored := comparison.evaluated_keys(finalists):
        tables["The same for the evaluations"] = _means_table(finalists, untrained, scored)
    if correlations:
        tables["Rank correlation with the probe's mIoU"] = _correlations_table(correlations)

    parts = [page.verdict(reason, True if winner else None, is_headline=True)]
    parts += [page.verdict(text, True if summary.best[key] else None) for key, text in verdicts.items()]
    for key, figure in figures.items():
        caption = f"Each measure against {key}, with its standard deviation over seeds."
        parts.append(page.picture(to_pixels(figure), caption))
    parts += [page.heading(title) + page.table(table) for title, table in tables.items()]
    parts.append(page.bullets(notes))
    if best is not None:
        command = shlex.join(["dclfw", "fit", "--config", str(best)])
        parts += [page.heading("What to do next"), page.commands("Train the leader in full:", [command])]
    if finalists:
        parts += [page.heading("The paper's measures"), page.grid(_plots(finalists))]
    report = page.write_page(directory / "report.html", directory.name, parts)

    data = {
        "winner": winner,
        "leader": comparison.leader_of(outcomes, rounds),
        "measure": comparison.common_measure(finalists),
        "recommendation": reason,
        "evaluations": {key: {"winner": summary.best[key], "recommendation": text} for key, text in verdicts.items()},
        "rounds": [{"steps": round_.steps, "scores": round_.scores()} for round_ in rounds],
        "notes": notes,
        "rows": [_as_data(candidate, keys) for candidate in (untrained, *candidates)],
        "correlations": {key: value._asdict() for key, value in correlations.items()},
    }
    return tables, data, [results, report, *published]


def _save_plots(figures: Mapping[str, Figure], directory: Path) -> list[Path]:
    """Save each swept key's figure in two formats. Those of keys that are no longer swept are removed."""
    paths = []
    for key, figure in figures.items():
        name = re.sub(r"[^\w.]", "_", key)
        paths += [save(figure, directory / f"sweep-{name}.{suffix}") for suffix in ("png", "pdf")]
    for path in {*directory.glob("sweep-*.png"), *directory.glob("sweep-*.pdf")} - set(paths):
        remove_own(path)
    return paths


def _notes(shown: Sequence[Candidate], outcomes: Sequence[Outcome]) -> list[str]:
    """Return the footnotes to the table of the ``shown`` candidates, and a line for each run that failed."""
    notes = []
    if _is_mixed(shown):
        notes.append(_MIXED)
    if len(comparison.by_loss_scale(shown)) > 1:
        notes.append(_SCALES)
    return notes + [f"{run.name}, seed {run.seed}, failed: {run.error}" for run in outcomes if run.error]


def _as_data(candidate: Candidate, keys: Sequence[str]) -> dict[str, Any]:
    measures = {key: {"mean": candidate.mean(key), "std": candidate.spread(key)} for key in keys}
    for key in filter(_is_score, keys):
        measures[key] |= score_interval(candidate.scores(key))._asdict()
    return {"strategy": candidate.name, "seeds": len(candidate.rows), **measures}


def _rounds_table(rounds: Sequence[Round]) -> Table:
    """Return a column for each round, and a row for each candidate. Those that lasted longest come first."""
    names = dict.fromkeys(name for round_ in reversed(rounds) for name in round_.scores())
    measure = comparison.common_measure(rounds[0].candidates) or ""
    table = [[measure, *(f"{round_.steps} steps" for round_ in rounds)]]
    for name in names:
        cells = []
        for round_ in rounds:
            candidate = next((candidate for candidate in round_.candidates if candidate.name == name), None)
            cells.append("-" if candidate is None else _with_interval(candidate, measure))
        table.append([name, *cells])
    return table


def _with_interval(candidate: Candidate, key: str) -> str:
    return f"{candidate.mean(key):.3f}{_interval_text(candidate, key)}"


def _interval_text(candidate: Candidate, key: str) -> str:
    low, high = score_interval(candidate.scores(key))
    return "" if math.isnan(low) else f" ({low:.3f} to {high:.3f})"


def _correlations_table(correlations: dict[str, Correlation]) -> Table:
    table = [["metric", "rows", "rho", "95% interval"]]
    for key, (rows, rho, low, high) in correlations.items():
        table.append([key, str(rows), f"{rho:+.2f}", f"{low:+.2f} to {high:+.2f}"])
    return table


def _means_table(candidates: Sequence[Candidate], untrained: Candidate, wanted: Sequence[str]) -> Table:
    """Return a row for the networks before training and for each candidate, with the metrics that any of them has."""
    keys = [key for key in wanted if _has_any(candidates, key)]
    loss_scales = [group[0].loss_scale for group in comparison.by_loss_scale(candidates)]
    shown = [untrained, *candidates] if any(map(untrained.values, keys)) else candidates
    table = [["", "seeds", *map(_header, keys)]]
    for candidate in shown:
        cells = [_cell(candidate, key, loss_scales) for key in keys]
        table.append([_label(candidate, candidates), str(len(candidate.rows)), *cells])
    return table


def _header(key: str) -> str:
    return key if key.startswith("graph/") else key.partition("/")[2]  # both graphs have a bound


def _is_score(key: str) -> bool:
    return key in MEASURES or key.startswith(comparison.EVALUATED)


def _cell(candidate: Candidate, key: str, loss_scales: list[str]) -> str:
    mean = candidate.mean(key)
    if math.isnan(mean):
        return "-"
    digits = 1 if key == "features/effective_rank" else 3
    text = f"{mean:.{digits}f}"
    spread = candidate.spread(key)
    if spread > 0:
        text += f" ± {spread:.{digits}f}"
    if _is_score(key):
        text += _interval_text(candidate, key)
    if key == "val/loss" and len(loss_scales) > 1:
        text += f" [{loss_scales.index(candidate.loss_scale) + 1}]"
    return text


def _has_any(candidates: Sequence[Candidate], key: str) -> bool:
    return any(candidate.values(key) for candidate in candidates)


def _is_mixed(candidates: Sequence[Candidate]) -> bool:
    """Tell whether some candidates' strategies are aligned and others are not."""
    return len({candidate.aligned for candidate in candidates}) > 1


def _label(candidate: Candidate, candidates: Sequence[Candidate]) -> str:
    """Return a candidate's name, with the footnote's star if it is unaligned among aligned ones."""
    if _is_mixed(candidates) and not candidate.aligned:
        return f"{candidate.name} *"
    return candidate.name


def _plots(candidates: Sequence[Candidate]) -> list[str]:
    """Return the page's pictures: label error against the eigenvalue, and PCR against the loss of each scale."""
    pictures = []
    alpha_keys = [key for key in ("pairs/alpha", "pairs/alpha_estimate") if _has_any(candidates, key)]
    if alpha_keys:
        pictures.append(_trade_off_plot(candidates, alpha_keys[0]))
    groups = comparison.by_loss_scale(candidates)
    for number, group in enumerate(groups, start=1):
        figure, _ = _scatter(group, candidates, "val/loss", "features/pcr")
        loss = "loss" if len(groups) == 1 else f"loss [{number}]"
        pictures.append(page.picture(to_pixels(figure), f"PCR against {loss}. Neither predicts mIoU on real images."))
    return pictures


def _trade_off_plot(candidates: Sequence[Candidate], alpha: str) -> str:
    figure, axes = _scatter(candidates, candidates, "pairs/mu_k1", alpha)
    for bound in _DRAWN_BOUNDS:  # alpha = bound (1 - mu) / 2
        axes.plot([0, 1], [bound / 2, 0], color=GRAY, linewidth=0.6, linestyle=":")
    highest = max(candidate.mean(alpha) for candidate in candidates if candidate.values(alpha))
    top = 1.15 * highest + 0.02
    axes.set_ylim(-0.03 * top, top)
    caption = "Label error against mu_k1. Each mark is a run. The dotted lines are bounds of 0.25, 0.5, 1 and 2."
    return page.picture(to_pixels(figure), caption)


def _scatter(shown: Sequence[Candidate], everyone: Sequence[Candidate], x: str, y: str) -> tuple[Figure, Axes]:
    """Plot two metrics of the ``shown`` candidates. A candidate's place among ``everyone`` decides its mark."""
    figure, (axes,) = panels(1, 4.4, 3.6 + 0.19 * len(shown))  # with the legend below, it fits a phone
    axes.set(xlabel=x, ylabel=y)
    axes.margins(0.15)
    marks = []
    labels = []
    for place, candidate in enumerate(everyone):
        if candidate in shown and candidate.values(x) and candidate.values(y):
            # Hollow and of different shapes, because candidates with the same pairs lie on each other.
            marks += axes.plot(
                candidate.values(x),
                candidate.values(y),
                linestyle="",
                fillstyle="none",
                markersize=9,
                marker=_MARKERS[place % len(_MARKERS)],
                color=_COLORS[place % len(_COLORS)],
            )
            labels.append(_label(candidate, everyone))
    legend = figure.legend(marks, labels, loc="outside lower left", frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure, axes
