"""Sets several reports' times for the model side by side, as a table and as a plot."""

from collections import defaultdict
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

from edge_infer.bench.report import Report, Timing
from edge_infer.errors import UsageError

_ROW_PX, _BAR_PX, _LETTER_PX = 24, 360, 7.4


def comparison_table(reports: Iterable[Report]) -> list[str]:
    """Lines of text. Only runs of the same model and batch size are ranked against each other."""
    groups, lines = _group(reports), list[str]()
    width = max(len(label) for rows in groups.values() for label, _ in rows)
    for title, rows in groups.items():
        lines += [title, f"  {'':<{width}}{'p50 ms':>10}{'p99 ms':>10}{'frames/s':>10}{'time':>8}"]
        for label, row in rows:
            ratio = row.p50_ms / max(rows[0][1].p50_ms, 1e-9)
            lines.append(f"  {label:<{width}}{row.p50_ms:10.3f}{row.p99_ms:10.3f}{row.fps:10.1f}{ratio:7.2f}x")
    return lines


def comparison_plot(reports: Iterable[Report]) -> str:
    """An SVG with a bar for each median, and a line on to the 99th percentile. Each group has its own scale."""
    groups = _group(reports)
    left = round(30 + _LETTER_PX * max(len(label) for rows in groups.values() for label, _ in rows))
    height = _ROW_PX * sum(len(rows) + 2 for rows in groups.values())
    style = {"font-family": "monospace", "font-size": "12"}
    svg = Element("svg", style, xmlns="http://www.w3.org/2000/svg", width=str(left + _BAR_PX + 220), height=str(height))

    def draw(tag: str, text: str | None = None, **attributes: object) -> None:
        node = SubElement(svg, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
        node.text = text and "".join(letter if letter.isprintable() else "?" for letter in text)

    draw("rect", width="100%", height="100%", fill="white")
    y = _ROW_PX
    for title, rows in groups.items():
        draw("text", title, x=10, y=y, font_weight="bold")
        scale = _BAR_PX / max(1e-9, *(row.p99_ms for _, row in rows))
        for label, row in rows:
            y += _ROW_PX
            tail = round(left + scale * row.p99_ms, 1)
            draw("text", label, x=20, y=y)
            draw("path", d=f"M{left} {y - 4}H{tail}m0 -5v10", stroke="#444")
            draw("rect", x=left, y=y - 12, width=round(scale * row.p50_ms, 1), height=16, fill="#2b6cb0")
            draw("text", f"{row.p50_ms:.4g} ms, p99 {row.p99_ms:.4g}", x=tail + 8, y=y)
        y += 2 * _ROW_PX
    return tostring(svg, encoding="unicode") + "\n"


def _group(reports: Iterable[Report]) -> dict[str, list[tuple[str, Timing]]]:
    """By model and batch size, labelled timings with the fastest first."""
    groups = defaultdict(list)
    for report in reports:
        for timing in report.timings:
            if timing.stage == "model":
                label = f"{report.device(timing.backend)}, {timing.backend}, {report.precision}"
                groups[report.model, timing.batch].append((label, timing))
    if not groups:
        raise UsageError("there are no timings to compare; give files from `edge-infer bench --json`")
    return {
        f"{model}, batch {batch}": sorted(groups[model, batch], key=lambda row: row[1].p50_ms)
        for model, batch in sorted(groups)
    }
