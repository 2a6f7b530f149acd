"""The page that `run --report` writes, for clips or for X-rays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import cv2

from edge_infer.errors import InputError
from edge_infer.outputs import page
from edge_infer.outputs.redaction import film_outline
from edge_infer.system import atomic
from edge_infer.views.results import ClipResult
from edge_infer.xray.results import FilmStep, XrayResult

_THUMBNAIL_PX = (96, 96)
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


class ResultPage(ABC):
    """A sortable table of files, and below it any sections of pictures."""

    TITLE: ClassVar[str]

    def __init__(self, path: str | PathLike[str], about: str, header: list[str]) -> None:
        self._path, self._about, self._header = Path(path), about, header
        atomic.check_file(self._path, ".html")
        self._rows: list[list[str]] = []
        self._sections: list[str] = []

    @abstractmethod
    def add(self, result: Any, pictures: str = "") -> None:
        """Add a file's result or InputError, with its pictures as HTML."""

    def add_section(self, title: str, pictures: str) -> None:
        if pictures:
            self._sections.append(f'<section id="part-{len(self._sections)}">{page.heading(title)}{pictures}</section>')

    def write(self, *notes: str) -> None:
        parts = [page.paragraph(text) for text in (self._about, *notes)]
        if self._rows:
            padded = [row + [""] * (len(self._header) - len(row)) for row in self._rows]
            parts += [page.paragraph("Click a heading to sort."), page.table([self._header, *padded])]
        text = page.page(self.TITLE, parts + self._sections, _SORTING)
        atomic.write_file(self._path, text.encode(errors="backslashreplace"))


class Report(ResultPage):
    """For clips."""

    TITLE = "Echo views"

    def __init__(self, path: str | PathLike[str], about: str) -> None:
        super().__init__(path, about, ["file", "view", "reason", "score", "threshold", "frames"])

    def add(self, result: ClipResult | InputError, pictures: str = "") -> None:
        if isinstance(result, InputError):
            self._rows.append([result.source, "unreadable", result.cause])
            return
        link = page.Markup(f'<a href="#part-{len(self._sections)}">{escape(result.source)}</a>')
        reason = result.error or result.reason or ""
        figures = [f"{result.score:.0f}", f"{result.threshold:.0f}", str(result.frames)]
        self._rows.append([link if pictures else result.source, result.word, reason, *figures])
        self.add_section(f"{result.source}: {result.word}", pictures)


class XrayReport(ResultPage):
    TITLE = "Chest X-rays"

    def __init__(self, path: str | PathLike[str], about: str, classes: Sequence[str]) -> None:
        super().__init__(path, about, ["", "file", "label", "reason", "score", *classes])

    def add(self, result: XrayResult | InputError, pictures: str = "") -> None:
        if isinstance(result, InputError):
            self._rows.append(["", result.source, "unreadable", result.cause])
            return
        figures = [f"{result.score:.0f}", *(f"{share:.3f}" for share in result.probabilities.values())]
        self._rows.append([page.Markup(pictures), str(result.source), result.word, result.reason or "", *figures])


class Thumbnail:
    """A film's picture in a report, made from the backbone's input."""

    def __init__(self) -> None:
        self._html = ""

    def add(self, step: FilmStep) -> None:
        if step.result.reason not in ("blank", "other_modality"):  # the latter can be a scanned form
            small = cv2.resize(step.pixels, _THUMBNAIL_PX, interpolation=cv2.INTER_AREA)
            self._html = page.image(film_outline(small), "")

    def html(self) -> str:
        return self._html
