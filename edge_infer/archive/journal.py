"""Notes each finished file beside a run's output, so that the same run can go on after a stop.

The first line describes the run. Each other line holds a file's size and time, its outcome, and where its rows lie,
with their checksum. An entry counts only while its rows match that.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from edge_infer.archive.jobs import Job, Outcome
from edge_infer.errors import InputError
from edge_infer.outputs.rows import heading_of
from edge_infer.system import atomic
from edge_infer.system.version import __version__


@dataclass(frozen=True)
class Entry:
    path: str
    stamp: list[int] | None
    start: int
    end: int
    crc: int
    result: dict[str, Any] | None
    pictures: str
    working_folder: str = ""  # which a relative `path` starts from

    def outcome(self, job: Job) -> Outcome:
        path, fields = Path(self.path), self.result
        if fields is None:
            return Outcome(path, None, resumed=True)
        result = InputError(**fields) if "cause" in fields else job.task.parse_result(**fields)
        return Outcome(path, result, self.pictures, resumed=True)


class Journal:
    def __init__(self, output: Path, job: Job) -> None:
        self._path = output.with_name(f".{output.name}.resume")
        run = {"version": __version__, "model": job.model.manifest.to_json(), "crop": job.crop}
        self._header = _line(run | {"only": job.only} if job.only else run)
        self._heading = heading_of(output, job.task.columns(job.model.manifest))
        self._file: BinaryIO | None = None

    def read(self, rows: Path) -> list[Entry]:
        """The entries whose rows are whole in the file `rows`, in its order."""
        entries = {}
        # A kill can cut the last line short.
        with suppress(FileNotFoundError, ValueError, TypeError), self._path.open("rb") as file, rows.open("rb") as old:
            file.readline()
            for line in file:
                entry = Entry(**json.loads(line))
                if _is_whole(entry, old):
                    entries[entry.path] = entry
        return sorted(entries.values(), key=lambda entry: (entry.start, entry.end))

    def is_of_this_job(self, rows: Path) -> bool:
        with self._path.open("rb") as file, rows.open("rb") as old:
            return file.readline() == self._header and old.read(len(self._heading)) == self._heading

    def keep(self, entries: list[Entry], rows: Path) -> int:
        """Go on from these entries alone, with their rows in this order and no gaps. Returns where the rows end."""
        self.close()
        moved, end = [], len(self._heading)
        for entry in entries:
            start, end = end, end + entry.end - entry.start
            moved.append(replace(entry, start=start, end=end))
        if moved != entries:
            self._write([*entries, *moved])  # so that a kill leaves entries that fit the rows, moved or not
            with atomic.new_file(rows) as new, rows.open("rb") as old:
                new.write(self._heading)
                for entry in entries:
                    new.writelines(_blocks(entry, old))
        self._write(moved)
        self._file = self._path.open("ab")
        return end if entries else 0

    def add(self, outcome: Outcome, start: int, end: int, checksum: int) -> None:
        assert self._file
        result = vars(outcome.result) if outcome.result else None
        stamp = stamp_of(outcome.path)
        entry = Entry(str(outcome.path), stamp, start, end, checksum, result, outcome.pictures, str(Path.cwd()))
        self._file.write(_line(entry))
        self._file.flush()

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a full disk has been reported already
                self._file.close()

    def remove(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _write(self, entries: list[Entry]) -> None:
        with atomic.new_file(self._path) as draft:
            draft.write(self._header)
            draft.writelines(map(_line, entries))


def stamp_of(path: Path) -> list[int] | None:
    """A file's size and time, or None if it is not there."""
    try:
        status = path.stat()
        return [status.st_size, status.st_mtime_ns]
    except (OSError, ValueError):
        return None


def _line(fields: object) -> bytes:
    return json.dumps(fields, default=vars).encode() + b"\n"


def _is_whole(entry: Entry, rows: BinaryIO) -> bool:
    checksum = 0
    for block in _blocks(entry, rows):
        checksum = zlib.crc32(block, checksum)
    return checksum == entry.crc and rows.seek(0, 2) >= entry.end


def _blocks(entry: Entry, rows: BinaryIO) -> Iterator[bytes]:
    rows.seek(entry.start)
    while block := rows.read(min(entry.end - rows.tell(), 1 << 20)):
        yield block
