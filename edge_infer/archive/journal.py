"""Notes each finished file beside a run's output, so that the same run can go on after a stop.

The first line describes the run. Each other line holds a file's size and time, its outcome, and the length of the
output once its rows were in. The journal is removed when the run ends.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edge_infer.archive.jobs import File, Outcome
from edge_infer.errors import InputError
from edge_infer.views.results import ClipResult, Segment
from edge_infer.xray.results import XrayResult


class Journal:
    def __init__(self, output: Path, run: dict[str, Any], files: list[File]) -> None:
        """Keeps an earlier journal of the same `run`, up to the first file that has changed or gone since."""
        self._path, self._header = output.with_name(f".{output.name}.resume"), json.dumps(run).encode() + b"\n"
        self.finished: set[Path] = set()
        self.output_bytes, self.discarded, kept_bytes = 0, self._path.exists(), 0
        wanted, written = {file.path for file in files}, output.stat().st_size if output.is_file() else 0
        with suppress(FileNotFoundError, ValueError, KeyError):  # a kill can cut the last line short
            for entry, journal_bytes in self._entries():
                if (
                    (path := Path(entry["path"])) not in wanted
                    or entry["stamp"] != _stamp(path)
                    or entry["end"] > written
                ):
                    break
                self.finished.add(path)
                self.output_bytes, self.discarded, kept_bytes = entry["end"], False, journal_bytes
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("ab")
        self._file.truncate(kept_bytes)
        self._append(b"" if kept_bytes else self._header)

    def earlier(self) -> Iterator[Outcome]:
        """Call it before `add`."""
        for entry, _ in self._entries():
            path, fields = Path(entry["path"]), entry["result"]
            result: ClipResult | XrayResult | InputError | None = None
            if fields and "cause" in fields:
                result = InputError(**fields)
            elif fields and "segments" in fields:
                result = ClipResult(**fields | {"segments": [Segment(**part) for part in fields["segments"]]})
            elif fields:
                result = XrayResult(**fields)
            yield Outcome(path, result, entry["pictures"], resumed=True)

    def add(self, outcome: Outcome, output_bytes: int) -> None:
        result = outcome.result
        fields = vars(result) if isinstance(result, InputError) else result and asdict(result)
        entry = {"path": str(outcome.path), "stamp": _stamp(outcome.path), "end": output_bytes}
        self._append(json.dumps(entry | {"result": fields, "pictures": outcome.pictures}).encode() + b"\n")

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def remove(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _append(self, line: bytes) -> None:
        self._file.write(line)
        self._file.flush()

    def _entries(self) -> Iterator[tuple[dict[str, Any], int]]:
        with self._path.open("rb") as file:
            if file.readline() == self._header:
                while (line := file.readline()).endswith(b"\n"):
                    yield json.loads(line), file.tell()


def _stamp(path: Path) -> list[int] | None:
    try:
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    except (OSError, ValueError):
        return None
