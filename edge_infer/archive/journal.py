"""Notes each finished file beside a run's output, so that the same run can go on after a stop.

The first line describes the run. Each other line holds a file's size and time, its outcome, and where its rows lie in
the output, with their checksum. The journal is removed when the run ends.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from edge_infer import atomic
from edge_infer.archive.jobs import File, Outcome
from edge_infer.errors import InputError, UsageError
from edge_infer.views.results import ClipResult, Segment
from edge_infer.xray.results import XrayResult

Entry = dict[str, Any]


class Journal:
    def __init__(self, output: Path, run: dict[str, Any], files: list[File]) -> None:
        """Of an earlier journal, keeps those of `files` that have not changed, and whose rows are still whole."""
        self._path, self._output = output.with_name(f".{output.name}.resume"), output
        header, wanted = json.dumps(run).encode() + b"\n", {file.path for file in files}
        sound = [Path(entry["path"]) in wanted and self._is_sound(entry) for entry in self._entries()]
        if any(sound) and next(self._lines()) != header:
            raise UsageError(
                f"{output}: holds {sum(sound)} files of a stopped run with another model, crop, --only or version; "
                "use the same to go on, or choose another --output, or replace it with --restart"
            )
        self.finished: set[Path] = set()
        self.output_bytes = 0
        kept = [entry for entry, keep in zip(self._entries(), sound, strict=True) if keep]
        if any(sound) and not all(sound[: len(kept)]):
            self._close_gaps(kept, next(self._entries())["start"])
        for entry in kept:
            self.finished.add(Path(entry["path"]))
            self.output_bytes = entry["end"]
        with atomic.new_file(self._path) as draft:
            draft.writelines([header, *map(_line, kept)])
        self._file = self._path.open("ab")

    def earlier(self) -> Iterator[Outcome]:
        """Call it before `add`."""
        for entry in self._entries():
            path, fields = Path(entry["path"]), entry["result"]
            result: ClipResult | XrayResult | InputError | None = None
            if fields and "cause" in fields:
                result = InputError(**fields)
            elif fields and "segments" in fields:
                result = ClipResult(**fields | {"segments": [Segment(**part) for part in fields["segments"]]})
            elif fields:
                result = XrayResult(**fields)
            yield Outcome(path, result, entry["pictures"], resumed=True)

    def add(self, outcome: Outcome, start: int, end: int, checksum: int) -> None:
        result = outcome.result
        fields = vars(result) if isinstance(result, InputError) else result and asdict(result)
        entry = {"path": str(outcome.path), "stamp": _stamp(outcome.path), "start": start, "end": end, "crc": checksum}
        self._file.write(_line(entry | {"result": fields, "pictures": outcome.pictures}))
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

    def _lines(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            yield from file

    def _entries(self) -> Iterator[Entry]:
        with suppress(ValueError):  # a kill can cut the last line short
            yield from map(json.loads, (line for number, line in enumerate(self._lines()) if number))


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _blocks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    while block := file.read(min(end - file.tell(), 1 << 20)):
        yield block


def _stamp(path: Path) -> list[int] | None:
    try:
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    except (OSError, ValueError):
        return None
