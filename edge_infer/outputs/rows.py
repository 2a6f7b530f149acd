"""Results as JSON lines or CSV."""

import csv
import io
import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from edge_infer.errors import InputError, UsageError
from edge_infer.views.results import ClipResult, FrameResult
from edge_infer.xray.results import XrayResult

Row: TypeAlias = FrameResult | XrayResult | InputError
Record: TypeAlias = Row | ClipResult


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


class RowWriter:
    """Writes a .jsonl or .csv file with a row for each frame or film.

    A row reaches the file at once and whole, so a kill or a full disk loses no finished row.
    """

    def __init__(self, path: str | PathLike[str], *, columns: Sequence[str] = (), kept_bytes: int = 0) -> None:
        """`columns` default to a frame's. The file is emptied, but for its first `kept_bytes`."""
        self._columns = list(columns or columns_of(FrameResult))
        self._path = Path(path)
        self._is_csv = self.check_name(self._path) == ".csv"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("ab" if kept_bytes else "wb", buffering=0)
        self.size_bytes = self._file.truncate(kept_bytes) if kept_bytes else 0
        self._checksum = 0
        if self._is_csv and not kept_bytes:
            self._append(_csv_line(self._columns))
        self._marked_bytes, self._checksum = self.size_bytes, 0

    @staticmethod
    def check_name(path: Path) -> str:
        if (suffix := path.suffix.lower()) not in (".csv", ".jsonl"):
            raise UsageError(f"{path}: the output must end in .jsonl or .csv")
        return suffix

    def write(self, result: Row) -> None:
        if self._is_csv:
            record = as_record(result)
            record |= {f"probability:{name}": share for name, share in record.get("probabilities", {}).items()}
            self._append(_csv_line([record.get(column) for column in self._columns]))
        else:
            self._append(json_line(result))

    def mark(self) -> tuple[int, int, int]:
        """Where the rows since the last mark start and end, and their CRC-32."""
        span = self._marked_bytes, self.size_bytes, self._checksum
        self._marked_bytes, self._checksum = self.size_bytes, 0
        return span

    def close(self) -> None:
        self._file.close()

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


def _csv_line(cells: list[Any]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_csv_cell, cells))
    return line.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "true" if value else "false"
    # A spreadsheet runs a cell that starts like a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
