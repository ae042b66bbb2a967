"""Pieces of a self-contained HTML page. All text is escaped."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from dclfw.base.files import place_for, write_text

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 80rem; margin: .7rem auto; padding: 0 1rem; color: #222 }
h2 { margin: 2rem 0 .5rem; font-size: 1.15rem }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .15rem .7rem; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
td:first-child, th:first-child { text-align: left; padding-left: 0 }
h1, p, li { overflow-wrap: anywhere } h1 { font-size: 1.2rem; margin: 0 } li, figcaption { color: #555 }
figure { margin: 0 } figure div { overflow-x: auto } img { display: block; max-width: max(100%, 44rem) }
.grid { display: grid; gap: 1.5rem; grid-template-columns: repeat(auto-fill, minmax(min(100%, 22rem), 1fr)) }
.grid img { width: 100% }
.good, .bad, .open { padding: .6rem 1rem; border-left: 4px solid #009e73; background: #f0faf6 }
.bad { border-color: #d55e00; background: #fdf3ec } .open { border-color: #888; background: #f5f5f5 }
.headline { font-size: 1.05rem; font-weight: 600; margin: .4rem 0 .7rem }
pre { background: #f5f5f5; padding: .6rem 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
details { margin: 1rem 0 } summary { font-weight: 600; cursor: pointer } strong { font-size: 1.3rem }
.row { gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(13rem, 1fr)) }
.row figcaption, .beside figcaption, .beside table { font-size: 12px; line-height: 1.3 }
.beside { display: flex; flex-wrap: wrap; gap: 1rem 1.5rem; margin-top: .7rem; align-items: flex-start }
.beside figure { max-width: 100% } .beside figcaption { width: 0; min-width: 100% }
.beside img { max-height: 21rem; max-width: 100% } .beside .table { max-height: 23rem; overflow-y: auto }
@media (max-width: 30rem) { table { font-size: 12px } td, th { padding: .15rem .3rem } }
"""
_HEAD = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
_VERDICT_CLASSES = {True: "good", False: "bad", None: "open"}


def write_page(path: Path, title: str, parts: Iterable[str]) -> Path:
    """Write a page of the pieces that the other functions here return, and return the file's path."""
    top = f"{_HEAD}<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>"
    path = place_for(path)
    write_text(path, "\n".join([top, *parts, "</html>"]))
    return path


def heading(text: str) -> str:
    """Return a section's heading."""
    return _element("h2", text)


def verdict(text: str, good: bool | None, is_headline: bool = False) -> str:
    """Return a sentence in a box that is green, orange or, for None, gray."""
    classes = _VERDICT_CLASSES[good]
    if is_headline:
        classes += " headline"
    return f'<p class="{classes}">{escape(text)}</p>'


def commands(lead: str, lines: Iterable[str]) -> str:
    """Return a sentence, and below it a box for each command."""
    return _element("p", lead) + _elements("pre", lines)


def grid(pieces: Iterable[str]) -> str:
    """Return other pieces, laid out in as many columns as fit."""
    return f'<div class="grid">{"".join(pieces)}</div>'


def table(rows: Sequence[Sequence[str]]) -> str:
    """Return a table whose first row is the header."""
    header, *body = rows
    lines = [f"<tr>{_elements('th', header)}</tr>"]
    lines += [f"<tr>{_elements('td', row)}</tr>" for row in body]
    return f'<div class="table"><table>{"".join(lines)}</table></div>'


def bullets(items: Iterable[str]) -> str:
    """Return a list."""
    return f"<ul>{_elements('li', items)}</ul>"


def picture(pixels: np.ndarray, description: str) -> str:
    """Return a picture (H, W, 3) that is embedded in the page, with its caption."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    text = escape(description)
    return f'<figure><div><img alt="{text}" src="{source}"></div><figcaption>{text}</figcaption></figure>'


def number(text: str, description: str) -> str:
    """Return a large figure, with its caption."""
    return f"<figure>{_element('strong', text)}{_element('figcaption', description)}</figure>"


def row(pieces: Iterable[str]) -> str:
    """Return small pieces of one width, of which five fit a laptop's screen."""
    return f'<div class="grid row">{"".join(pieces)}</div>'


def side_by_side(pieces: Iterable[str]) -> str:
    """Return pictures and tables at one height, as many in a line as fit."""
    return f'<div class="beside">{"".join(pieces)}</div>'


def preformatted(text: str) -> str:
    """Return text in a box, with its spaces and lines."""
    return _element("pre", text)


def folded(summary: str, pieces: Iterable[str]) -> str:
    """Return other pieces, which are hidden until their summary is clicked."""
    return f"<details>{_element('summary', summary)}{''.join(pieces)}</details>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(_element(tag, text) for text in texts)
