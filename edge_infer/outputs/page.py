"""Builds a self-contained HTML page. Text is escaped here, and the page may load nothing."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from html import escape, unescape

import cv2

from edge_infer.arrays import Picture

DISCLAIMER = "edge-infer is research software, not a cleared medical device."
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.05rem; margin: 2rem 0 .5rem; overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.2rem .25rem 0; text-align: left; border-bottom: 1px solid #8884 }
td a { overflow-wrap: anywhere }
figure { display: inline-block; margin: 0 1rem 1rem 0; vertical-align: top; max-width: 100% }
figcaption, footer { opacity: .75; font-size: .9rem; max-width: 32rem }
footer { margin-top: 2rem }
th[aria-sort=ascending]::after { content: " ▲" } th[aria-sort=descending]::after { content: " ▼" }
th { white-space: nowrap } td img { display: block }
svg { max-width: 100%; height: auto; font-size: 12px } text { fill: currentColor }
"""


class Markup(str):
    """A table's cell that is already HTML."""


def page(title: str, parts: Iterable[str], script: str = "", served: bool = False) -> str:
    """`parts` are HTML. No script but `script` can run, and only a `served` page may ask its server for more."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:"
    if served:
        policy += "; connect-src 'self'"
    if script:
        policy += f"; script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'"
        script = f"<script>{script}</script>"
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f"<body><h1>{escape(title)}</h1>{''.join(parts)}<footer>{DISCLAIMER}</footer>{script}</body></html>\n"
    )


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def image(pixels: Picture, description: str) -> str:
    packed = b64encode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()).decode()
    size = f'width="{pixels.shape[1]}" height="{pixels.shape[0]}"'
    return f'<img {size} alt="{escape(description)}" src="data:image/jpeg;base64,{packed}">'


def figure(content: str, caption: str) -> str:
    """`content` is HTML."""
    return f"<figure>{content}<figcaption>{escape(caption)}</figcaption></figure>"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    body = "".join(_row("td", cells) for cells in rows[1:])
    return f"<table><thead>{_row('th', rows[0])}</thead><tbody>{body}</tbody></table>"


def table_texts(html: str) -> list[list[str]]:
    """For each row below the header of a `table` in a page, the text of the cells that have any."""
    rows = []
    for row in re.findall("<tr>(<td>.*?)</tr>", html, re.DOTALL):
        cells = (unescape(re.sub("<[^>]*>", "", cell)) for cell in row.split("</td>"))
        rows.append([cell for cell in cells if cell])
    return rows


def _row(tag: str, cells: Sequence[str]) -> str:
    escaped = (cell if isinstance(cell, Markup) else escape(cell) for cell in cells)
    return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in escaped) + "</tr>"
