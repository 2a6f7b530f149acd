"""Notes each finished file beside a run's output, so that the same run can go on after a stop.

The first line describes the run. Each other line holds a file's size and time, its outcome, and where its rows lie in
the output, with their checksum. The journal is removed when the run ends.
"""

import json
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from edge_infer.archive.jobs import Job, Outcome
from edge_infer.errors import InputError, UsageError
from edge_infer.sources import InputFile
from edge_infer.system import atomic
from edge_infer.system.version import __version__

Entry = dict[str, Any]


class Journal:
    def __init__(self, output: Path, job: Job, files: list[InputFile]) -> None:
        """Of an earlier journal, keeps those of `files` that have not changed, and whose rows are still whole."""
        self._path = output.with_name(f".{output.name}.resume")
        self._output, self._task = output, job.task
        run = {"version": __version__, "model": job.model.manifest.to_json(), "crop": job.crop}
        header = _line(run | {"only": job.only} if job.only else run)
        earlier_header, entries = self._read()
        wanted = {file.path for file in files}
        kept = [entry for entry in entries if Path(entry["path"]) in wanted and self._is_sound(entry)]
        if kept and earlier_header != header:
            raise UsageError(
                f"{output}: holds {len(kept)} files of a stopped run with another model, crop, --only or version; "
                "use the same to go on, or choose another --output, or replace it with --restart"
            )
        if kept != entries[: len(kept)]:
            self._close_gaps(kept, heading_bytes=entries[0]["start"])
        self._kept = deque(kept)
        self.finished = {Path(entry["path"]) for entry in kept}
        self.output_bytes: int = kept[-1]["end"] if kept else 0
        with atomic.new_file(self._path) as draft:
            draft.writelines([header, *map(_line, kept)])
        self._file = self._path.open("ab")

    def earlier(self) -> Iterator[Outcome]:
        """The outcomes of the finished files, once."""
        while self._kept:
            entry = self._kept.popleft()
            result = fields = entry["result"]
            if fields:
                result = InputError(**fields) if "cause" in fields else self._task.parse_result(**fields)
            yield Outcome(Path(entry["path"]), result, entry["pictures"], resumed=True)

    def add(self, outcome: Outcome, start: int, end: int, checksum: int) -> None:
        entry = {"path": str(outcome.path), "stamp": _stamp(outcome.path), "start": start, "end": end, "crc": checksum}
        self._file.write(_line(entry | {"result": outcome.result, "pictures": outcome.pictures}))
        self._file.flush()

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def remove(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _is_sound(self, entry: Entry) -> bool:
        checksum = 0
        with suppress(FileNotFoundError), self._output.open("rb") as output:
            for block in _blocks(output, entry["start"], entry["end"]):
                checksum = zlib.crc32(block, checksum)
            whole = output.seek(0, 2) >= entry["end"] and checksum == entry["crc"]
            return bool(whole and entry["stamp"] == _stamp(Path(entry["path"])))
        return False

    def _close_gaps(self, kept: list[Entry], heading_bytes: int) -> None:
        """Write the output again with only these entries' rows, and move the entries with them."""
        with self._output.open("rb") as old, atomic.new_file(self._output) as new:
            new.writelines(_blocks(old, 0, heading_bytes))
            for entry in kept:
                start = new.tell()
                new.writelines(_blocks(old, entry["start"], entry["end"]))
                entry.update(start=start, end=new.tell())

    def _read(self) -> tuple[bytes, list[Entry]]:
        header, entries = b"", []
        with suppress(FileNotFoundError, ValueError), self._path.open("rb") as file:  # a kill can cut a line short
            header = file.readline()
            for line in file:
                entries.append(json.loads(line))
        return header, entries


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, default=vars).encode() + b"\n"


def _blocks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    while block := file.read(min(end - file.tell(), 1 << 20)):
        yield block


def _stamp(path: Path) -> list[int] | None:
    try:
        status = path.stat()
        return [status.st_size, status.st_mtime_ns]
    except (OSError, ValueError):
        return None
