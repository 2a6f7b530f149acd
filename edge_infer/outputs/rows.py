"""Results as JSON lines or CSV."""

import csv
import io
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from edge_infer.errors import InputError, UsageError
from edge_infer.system import atomic
from edge_infer.views.results import ClipResult, FrameResult
from edge_infer.xray.results import XrayResult

Row: TypeAlias = FrameResult | XrayResult | InputError
Record: TypeAlias = Row | ClipResult
_FORMULA = re.compile(r"\s*[=+@-]")  # a spreadsheet runs a cell that starts so


def columns_of(row_type: type, classes: Sequence[str] = ()) -> list[str]:
    """A CSV's headings for rows of this dataclass, with a probability for each of `classes`."""
    names = [field.name for field in fields(row_type) if field.name not in ("probabilities", "error")]
    return [*names, *(f"probability:{name}" for name in classes), "error"]


def as_record(result: Record) -> dict[str, Any]:
    """A result's fields. JSON has no infinity, so a score that is not finite becomes None."""
    if isinstance(result, InputError):
        return {"source": result.source, "error": result.cause}
    if isinstance(result, XrayResult) and result.error:  # as `predict_batch` gives an unreadable file
        return {"source": result.source, "error": result.error}
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in vars(result).items()
        if name != "error" or value is not None
    }


def json_line(result: Record) -> str:
    return json.dumps(as_record(result), allow_nan=False, default=vars) + "\n"


def heading_of(path: Path, columns: Sequence[str]) -> bytes:
    """What comes before the first row."""
    return _csv_line(columns).encode() if RowWriter.check_name(path) == ".csv" else b""


def scored_sources(path: Path) -> Iterator[str]:
    """The source of each row in a file, but for errors. What is no row of ours counts as a result of the source ""."""
    if not path.is_file():
        return
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            if RowWriter.check_name(path) == ".csv":
                reader = csv.DictReader(file)
                if "source" not in (reader.fieldnames or ["source"]):
                    yield ""
                yield from (_csv_text(row.get("source") or "") for row in reader if not row.get("error"))
            else:
                yield from (str(row.get("source") or "") for row in map(json.loads, file) if not row.get("error"))
        except (ValueError, AttributeError, csv.Error):
            yield ""


class RowWriter:
    """Writes a .jsonl or .csv file with a row for each frame or film.

    A row reaches the file at once and whole, so a kill or a full disk loses no finished row. Earlier results in
    the file stay until there is a new one, and another writer is refused until `close`.
    """

    def __init__(
        self, path: str | PathLike[str], *, columns: Sequence[str] = (), kept_bytes: int | None = None
    ) -> None:
        """`columns` default to a frame's. A caller who has claimed the file can have it cut to `kept_bytes` at once."""
        self._columns = list(columns or columns_of(FrameResult))
        self._path = Path(path)
        self._is_csv = self.check_name(self._path) == ".csv"
        self._waiting: list[Row] | None = None  # rows that are no reason to give up earlier results
        self.size_bytes = self._marked_bytes = self._checksum = 0
        with ExitStack() as stack:
            if kept_bytes is None:
                stack.enter_context(atomic.claim(self._path))
            self._file = stack.enter_context(self._path.open("ab", buffering=0))
            if kept_bytes is None and next(scored_sources(self._path), None) is not None:
                self._waiting = []
            else:
                self._start(kept_bytes or 0)
            self._stack = stack.pop_all()

    @staticmethod
    def check_name(path: Path) -> str:
        if (suffix := path.suffix.lower()) not in (".csv", ".jsonl"):
            raise UsageError(f"{path}: the output must end in .jsonl or .csv")
        return suffix

    def write(self, result: Row) -> None:
        if self._waiting is None:
            self._append(self._line(result))
            return
        self._waiting.append(result)
        if not isinstance(result, InputError) and result.reason != "no_signal":
            self._start(0)
            rows, self._waiting = self._waiting, None
            self._append("".join(map(self._line, rows)))

    def mark(self) -> tuple[int, int, int]:
        """Where the rows since the last mark start and end, and their CRC-32."""
        span = self._marked_bytes, self.size_bytes, self._checksum
        self._marked_bytes, self._checksum = self.size_bytes, 0
        return span

    def close(self) -> None:
        self._stack.close()

    def _start(self, kept_bytes: int) -> None:
        self.size_bytes = kept_bytes
        if self._path.is_file():
            self._file.truncate(kept_bytes)
        if self._is_csv and not kept_bytes:
            self._append(_csv_line(self._columns))
        self._marked_bytes, self._checksum = self.size_bytes, 0

    def _line(self, result: Row) -> str:
        if not self._is_csv:
            return json_line(result)
        record = as_record(result)
        record |= {f"probability:{name}": share for name, share in record.get("probabilities", {}).items()}
        return _csv_line([record.get(column) for column in self._columns])

    def _append(self, line: str) -> None:
        content = left = line.encode(errors="backslashreplace")
        try:
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            if self._path.is_file():
                self._file.truncate(self.size_bytes)
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        self.size_bytes += len(content)
        self._checksum = zlib.crc32(content, self._checksum)


def _csv_line(cells: Sequence[Any]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_csv_cell, cells))
    return line.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def _csv_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell, 1) else cell
