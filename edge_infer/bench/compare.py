"""Sets several reports' times for the model side by side, as a table and as a plot."""

from collections import defaultdict
from collections.abc import Iterable

from edge_infer.bench.report import BenchReport, Timing
from edge_infer.errors import UsageError
from edge_infer.outputs.chart import Bar, bar_chart
from edge_infer.system.text import text_table


def comparison_table(reports: Iterable[BenchReport]) -> list[str]:
    """Lines of text. Only runs of the same model and batch size are ranked against each other."""
    lines = []
    for title, timings in _group(reports).items():
        fastest_ms = max(timings[0][1].p50_ms, 1e-9)
        rows = [["", "p50 ms", "p99 ms", "frames/s", "time"]]
        for label, row in timings:
            ratio = row.p50_ms / fastest_ms
            rows.append([label, f"{row.p50_ms:.3f}", f"{row.p99_ms:.3f}", f"{row.fps:.1f}", f"{ratio:.2f}x"])
        lines += [title, *text_table(rows, numbers=True)]
    return lines


def comparison_plot(reports: Iterable[BenchReport]) -> str:
    """An SVG with a bar for each median, and a line on to the 99th percentile. Each group has its own scale."""

    def bar(label: str, row: Timing) -> Bar:
        return Bar(label, row.p50_ms, row.p99_ms, f"{row.p50_ms:.4g} ms, p99 {row.p99_ms:.4g}")

    return bar_chart({title: [bar(*timing) for timing in timings] for title, timings in _group(reports).items()})


def _group(reports: Iterable[BenchReport]) -> dict[str, list[tuple[str, Timing]]]:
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
