"""A comparison's table for a paper, as CSV, Markdown and LaTeX."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from dclfw.base.files import as_csv, place_for, write_text
from dclfw.metrics.health import AGREEMENT, MIOU
from dclfw.reports.comparison import EVALUATED, Candidate, common_measure, evaluated_keys
from dclfw.reports.formatting import printable
from dclfw.reports.recommendation import recommend

# Each diagnostic's title as text, and in LaTeX.
_DIAGNOSTICS = {
    "pairs/alpha": ("alpha", r"$\alpha$"),
    "pairs/mu_k1": ("mu_k1", r"$\mu_{k+1}$"),
    "pairs/bound": ("bound", "bound"),
    "graph/gamma_k1": ("gamma_k1", r"$\gamma_{k+1}$"),
    "graph/bound": ("graph bound", "graph bound"),
    "features/pcr": ("PCR", "PCR"),
}
_SCORES = {MIOU: "probe mIoU", AGREEMENT: "agreement"}
_LEGEND = (
    "Mean and standard deviation over seeds, with scores in percent. A score is bold only if it leads every other "
    "row by a 95% interval above 0, over seeds and images."
)
_LATEX_NAMES = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "|": "textbar"}
_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {character: rf"\{name}{{}}" for character, name in {**_LATEX_NAMES, "<": "textless", ">": "textgreater"}.items()}
    | {"[": "{[}", "*": "{*}"}  # which would belong to the line break before them
)


class Summary:
    """The candidates' scores and diagnostics, below those of their start.

    Attributes:
        rows: The start, if anything is known of it, and the candidates.
        scores: The keys of the measures by which a candidate can be best.
        keys: Those, and then the diagnostics that some candidate has.
        best: The name of the candidate that clearly leads, by the score's key.
    """

    def __init__(self, candidates: Sequence[Candidate], start: Candidate) -> None:
        self.candidates = candidates
        is_one_network = all(row == start.rows[0] for row in start.rows)
        shown = start._replace(rows=start.rows[:1]) if is_one_network else start
        self.rows = [shown, *candidates] if start.rows else list(candidates)
        self.scores = [*filter(None, [common_measure(candidates)]), *evaluated_keys(candidates)]
        self.keys = [*self.scores, *(key for key in _DIAGNOSTICS if any(row.values(key) for row in candidates))]
        whole = [key for key in self.scores if all(candidate.values(key) for candidate in candidates)]
        self.best = {key: recommend(candidates, start, key)[0] for key in whole}

    def write(self, directory: Path) -> list[Path]:
        """Write the three files, and return their paths."""
        texts = {"csv": as_csv(self.numbers()), "md": self._markdown(), "tex": self._latex()}
        paths = [place_for(directory / f"summary.{suffix}") for suffix in texts]
        for path, text in zip(paths, texts.values(), strict=True):
            write_text(path, text)
        return paths

    def numbers(self) -> list[list[object]]:
        """Return a header and the rows, with a column for each swept key, each mean and each deviation."""
        swept = list(dict.fromkeys(key for row in self.rows for key in row.swept))
        measures = [f"{key}{ending}" for key in self.keys for ending in ("", " std")]
        table: list[list[object]] = [["candidate", *swept, "seeds", *measures, "best on"]]
        for row in self.rows:
            values = [value for key in self.keys for value in (row.mean(key), row.spread(key))]
            leads = " ".join(key for key, name in self.best.items() if name == row.name)
            table.append([row.name, *map(row.swept.get, swept), len(row.rows), *values, leads])
        return table

    def _markdown(self) -> str:
        header = ["", "seeds", *(_as_markdown(title_of(key)) for key in self.keys)]
        table = [header, ["---", *["---:"] * (len(header) - 1)]]
        for row in self.rows:
            cells = [self._cell(row, key, "±", "inf", "**{}**") for key in self.keys]
            table.append([_as_markdown(row.name), str(len(row.rows)), *cells])
        return "".join(f"| {' | '.join(cells)} |\n" for cells in table) + f"\n{_LEGEND}\n"

    def _latex(self) -> str:
        """Return a ``tabular`` that needs no package."""
        titles = [_DIAGNOSTICS[key][1] if key in _DIAGNOSTICS else _as_latex(title_of(key)) for key in self.keys]
        lines = [f"% {_LEGEND}", rf"\begin{{tabular}}{{l{'r' * (1 + len(titles))}}}", r"\hline"]
        lines += [" & ".join(["", "seeds", *titles]) + r" \\", r"\hline"]
        for row in self.rows:
            cells = [self._cell(row, key, r"$\pm$", r"$\infty$", r"\textbf{{{}}}") for key in self.keys]
            cells = [re.sub(r"^-(?=\d)", "$-$", cell) for cell in cells]
            lines.append(" & ".join([_as_latex(row.name), str(len(row.rows)), *cells]) + r" \\")
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])

    def _cell(self, row: Candidate, key: str, plus_minus: str, infinite: str, bold: str) -> str:
        factor, digits = (100, 1) if key in self.scores else (1, 3)
        mean, spread = factor * row.mean(key), factor * row.spread(key)
        if not math.isfinite(mean):
            return "-" if math.isnan(mean) else infinite
        text = f"{mean:.{digits}f}"
        if self.best.get(key) == row.name:
            text = bold.format(text)
        return text if math.isnan(spread) else f"{text} {plus_minus} {spread:.{digits}f}"


def title_of(key: str) -> str:
    """Return how a table or a plot calls a measure."""
    if key.startswith(EVALUATED):
        return key.removeprefix(EVALUATED).replace("_miou", " mIoU").replace("_box_ap", " box AP").replace("_", " ")
    return _SCORES.get(key) or _DIAGNOSTICS[key][0]


def _as_latex(text: str) -> str:
    """Escape a text. Any letter but an accented Latin one becomes its code point, as pdfLaTeX would stop at it."""
    known = re.sub(r"[^ -~À-ÅÇ-ÏÑ-ÖÙ-Ýß-ïñ-öù-ý]", lambda found: f"U+{ord(found[0]):04X}", printable(text))
    return known.translate(_LATEX_ESCAPES)


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", printable(text))
