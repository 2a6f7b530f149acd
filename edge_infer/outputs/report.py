"""The page that `run --report` writes, for clips or for X-rays."""

from html import escape
from os import PathLike
from pathlib import Path

from edge_infer import atomic
from edge_infer.errors import InputError
from edge_infer.outputs import page
from edge_infer.views.results import ClipResult
from edge_infer.xray.results import XrayResult

# Past these, a page would be too large to open. The table still lists every file.
MOST_CLIP_SECTIONS, MOST_THUMBNAILS = 500, 5_000
_SORTING = """
document.querySelectorAll("th").forEach((heading, column) => {
  heading.tabIndex = 0;
  heading.style.cursor = "pointer";
  heading.onkeydown = (event) => event.key === "Enter" && heading.click();
  heading.onclick = () => {
    const body = document.querySelector("tbody"), way = heading.ariaSort === "ascending" ? -1 : 1;
    document.querySelectorAll("th").forEach((other) => (other.ariaSort = null));
    heading.ariaSort = way > 0 ? "ascending" : "descending";
    const order = new Intl.Collator(undefined, { numeric: true }).compare;
    const rows = [...body.rows].map((row) => [row.cells[column].textContent, row]);
    rows.sort(([a], [b]) => way * (a && b && !isNaN(a - b) ? a - b : order(a, b)));
    rows.forEach(([, row]) => body.append(row));
  };
});
"""


class Report:
    """Collects results, each with its pictures as HTML. Give a chest model's classes for X-rays."""

    def __init__(self, path: str | PathLike[str], about: str, classes: tuple[str, ...] | None = None) -> None:
        self._path, self._about, self._classes = Path(path), about, classes
        atomic.check_file(self._path, ".html")
        self._rows: list[list[str]] = []
        self._sections: list[str] = []
        films = ["", "file", "label", "reason", "score", *(classes or ())]
        self._header = films if classes else ["file", "view", "reason", "score", "threshold", "frames"]

    def add(self, result: ClipResult | XrayResult | InputError, pictures: str = "") -> None:
        lead: list[str] = [page.Markup(pictures)] if self._classes else []
        if isinstance(result, InputError):
            cells = [result.source, "unreadable", result.cause]
        elif isinstance(result, XrayResult):
            shares = (f"{share:.3f}" for share in result.probabilities.values())
            cells = [
                str(result.source),
                result.label or "rejected",
                result.reason or "",
                f"{result.score:.0f}",
                *shares,
            ]
        else:
            link = page.Markup(f'<a href="#part-{len(self._sections)}">{escape(result.source)}</a>')
            figures = (f"{result.score:.0f}", f"{result.threshold:.0f}", str(result.frames))
            cells = [link if pictures else result.source, result.word, result.error or result.reason or "", *figures]
            self.add_section(f"{result.source}: {result.word}", pictures)
        self._rows.append([*lead, *cells, *[""] * (len(self._header) - len(lead) - len(cells))])

    def add_section(self, title: str, pictures: str) -> None:
        if pictures:
            self._sections.append(f'<section id="part-{len(self._sections)}">{page.heading(title)}{pictures}</section>')

    def write(self, *notes: str) -> None:
        table = (
            page.paragraph("Click a heading to sort.") + page.table([self._header, *self._rows]) if self._rows else ""
        )
        parts = [*map(page.paragraph, (self._about, *notes)), table, *self._sections]
        text = page.page("Chest X-rays" if self._classes else "Echo views", parts, _SORTING)
        atomic.write_file(self._path, text.encode(errors="backslashreplace"))
