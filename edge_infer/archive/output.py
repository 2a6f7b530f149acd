"""A run's rows in a file, which a stopped run can go on with."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from edge_infer.archive.earlier import EarlierResults
from edge_infer.archive.jobs import Job, Outcome, is_readable
from edge_infer.archive.journal import Journal
from edge_infer.archive.resume import finished_work
from edge_infer.outputs.rows import RowWriter, scored_sources
from edge_infer.sources import InputFile
from edge_infer.system import atomic
from edge_infer.system.text import plural

_log = logging.getLogger(__name__)


class JournalledOutput:
    """The caller has claimed `output`. While that holds a finished run's results, new rows gather beside it."""

    def __init__(self, output: Path, job: Job, files: list[InputFile], inputs: list[Path], resume: bool) -> None:
        self._output, self._files = output, {file.path: file for file in files}
        self._journal = Journal(output, job)
        beside = output.resolve().with_name(f".{output.stem}.new{output.suffix}")
        self._rows = beside if beside.exists() else output
        finished = finished_work(self._journal, self._rows, output, job, files) if resume else []
        in_place = not resume or (finished and self._rows == output)
        frames = Counter(() if in_place else scored_sources(output))
        self._earlier = EarlierResults(output, frames, inputs, files)

        if not finished:
            beside.unlink(missing_ok=True)
            self._rows = beside if self._earlier else output
        kept_bytes = self._journal.keep([entry for entry, _ in finished], self._rows)
        self.writer = RowWriter(self._rows, columns=job.task.columns(job.model.manifest), kept_bytes=kept_bytes)
        self._outcomes = deque(outcome for _, outcome in finished)
        self.finished = {outcome.path for outcome in self._outcomes}
        self._awaits_files = False
        if finished:
            _log.info("Going on after the %s that an earlier run finished.", plural(len(finished), "file"))

    def resumed(self) -> Iterator[Outcome]:
        """The outcomes of the finished files, once."""
        while self._outcomes:
            yield self._outcomes.popleft()

    def add(self, outcome: Outcome) -> None:
        """Note a file, after its rows."""
        self._earlier.add(outcome)
        if outcome.missing or (outcome.failure and self._went_away(self._files[outcome.path])):
            self._awaits_files = True
        if not outcome.resumed:
            self._journal.add(outcome, *self.writer.mark())

    def finish(self) -> None:
        """After the last file."""
        self.writer.close()
        if not self._earlier.may_be_replaced():
            _log.info("%s is left as it was, since this run has no result.", self._output)
            self._journal.remove()
            self._rows.unlink()
            return
        if self.finished and not self._awaits_files:  # files that were done again go back to their places
            places = {str(path): place for place, path in enumerate(self._files)}
            entries = sorted(self._journal.read(self._rows), key=lambda entry: places[entry.path])
            self._journal.keep(entries, self._rows)
        if self._rows != self._output:
            atomic.publish(self._rows, self._output)
        if self._awaits_files:
            _log.info("Some files have gone away. When they are back, the same command goes on from here.")
        else:
            self._journal.remove()

    def close(self) -> None:
        self.writer.close()
        self._journal.close()

    def _went_away(self, file: InputFile) -> bool:
        if file.named:  # in a first run, it is more likely mistyped
            return bool(self.finished) and not is_readable(file.path)
        return not os.path.lexists(file.path)
