"""Draws charts as SVG, so that a page needs no plotting library and no script."""

import math
from dataclasses import dataclass
from html import escape
from typing import Literal, NamedTuple

import numpy as np

from edge_infer.arrays import Floats
from edge_infer.system.text import printable

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999933", "#888888")
_LEFT, _TOP, _RIGHT, _BOTTOM, _LEGEND_LINE = 58, 10, 14, 42, 16
_ROW_PX, _BAR_PX, _LETTER_PX = 24, 360, 7.4
_STYLES = {
    "line": 'stroke-width="2"',
    "dashed": 'stroke-width="2" stroke-dasharray="5 4"',
    "points": 'stroke-width="5" stroke-linecap="round" opacity=".6"',
}


class Bar(NamedTuple):
    label: str
    value: float
    whisker: float  # a line goes on from the bar to here
    note: str


@dataclass(frozen=True)
class Series:
    name: str
    x: Floats
    y: Floats
    style: Literal["line", "dashed", "points"] = "line"
    colour: str | None = None


def chart(series: list[Series], x_label: str, y_label: str, width: int = 500, height: int = 340) -> str:
    """The axes span the data. Points that are not finite are left out."""
    x_ticks, y_ticks = (_ticks(np.concatenate([getattr(one, axis) for one in series])) for axis in "xy")
    right, bottom = width - _RIGHT, height - _BOTTOM

    def across(values: Floats) -> Floats:
        return np.asarray(np.interp(values, x_ticks[[0, -1]], (_LEFT, right)))

    def down(values: Floats) -> Floats:
        return np.asarray(np.interp(values, y_ticks[[0, -1]], (bottom, _TOP)))

    marks = [_text(width / 2, height - 8, x_label, "middle")]
    marks.append(f'<g transform="rotate(-90)">{_text(-bottom / 2, 12, y_label, "middle")}</g>')
    for value, x in zip(x_ticks, across(x_ticks), strict=True):
        marks += [f'<path d="M{x:.1f} {_TOP}V{bottom}" stroke="#8883"/>', _text(x, bottom + 16, f"{value:g}", "middle")]
    for value, y in zip(y_ticks, down(y_ticks), strict=True):
        marks += [f'<path d="M{_LEFT} {y:.1f}H{right}" stroke="#8883"/>', _text(_LEFT - 6, y + 4, f"{value:g}", "end")]
    for number, one in enumerate(series):
        shown = np.isfinite(one.x) & np.isfinite(one.y)
        colour = one.colour or COLOURS[number % len(COLOURS)]
        points = [f"{x:.1f} {y:.1f}" for x, y in zip(across(one.x[shown]), down(one.y[shown]), strict=True)]
        row, column = divmod(number, 2)  # in the legend
        x, y = _LEFT + column * (right - _LEFT) // 2, height + 10 + row * _LEGEND_LINE
        marks += [_stroke(points, one.style, colour), _stroke([f"{x} {y}", f"{x + 14} {y}"], one.style, colour)]
        marks.append(_text(x + 22, y + 4, one.name, "start"))
    tall = height + 6 + math.ceil(len(series) / 2) * _LEGEND_LINE
    return _svg(width, tall, marks, 'role="img"')


def bar_chart(groups: dict[str, list[Bar]]) -> str:
    """A whole SVG file, with each group of bars under its title and on its own scale."""
    left = round(30 + _LETTER_PX * max(len(bar.label) for bars in groups.values() for bar in bars))
    marks, y = ['<rect width="100%" height="100%" fill="white"/>'], 0
    for title, bars in groups.items():
        y += _ROW_PX
        marks.append(f'<g font-weight="bold">{_text(10, y, title, "start")}</g>')
        scale = _BAR_PX / max(1e-9, *(bar.whisker for bar in bars))
        for bar in bars:
            y += _ROW_PX
            tail = left + scale * bar.whisker
            marks.append(f'<path d="M{left} {y - 4}H{tail:.1f}m0 -5v10" stroke="#444"/>')
            marks.append(f'<rect x="{left}" y="{y - 12}" width="{scale * bar.value:.1f}" height="16" fill="#2b6cb0"/>')
            marks += [_text(20, y, bar.label, "start"), _text(tail + 8, y, bar.note, "start")]
        y += _ROW_PX
    standalone = 'xmlns="http://www.w3.org/2000/svg" font-family="monospace" font-size="12"'
    return _svg(left + _BAR_PX + 220, y, marks, standalone) + "\n"


def _svg(width: int, height: int, marks: list[str], attributes: str) -> str:
    return f'<svg {attributes} width="{width}" height="{height}" viewBox="0 0 {width} {height}">{"".join(marks)}</svg>'


def _stroke(points: list[str], style: str, colour: str) -> str:
    steps = [f"M{point}h0" if style == "points" else f"L{point}" for point in points]
    path = "M" + "".join(steps)[1:] if points else ""
    return f'<path d="{path}" fill="none" stroke="{colour}" {_STYLES[style]}/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(printable(text))}</text>'


def _ticks(values: Floats) -> Floats:
    """Round values that enclose the finite ones."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    span = high - low or max(abs(high), 1.0)
    power = 10.0 ** math.floor(math.log10(span / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 6)
    first = math.floor(low / step + 1e-6)
    ticks: Floats = np.arange(first, max(math.ceil(high / step - 1e-6), first + 1) + 1) * step
    return ticks
