"""`run` on files: prints their results as they come."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from edge_infer.archive import Outcome
from edge_infer.archive.files import FileRun
from edge_infer.cli.loading import describe_backend, load_job
from edge_infer.cli.terminal import ProgressMeter, print_error, print_lines, print_note, print_written
from edge_infer.errors import InputError
from edge_infer.model_folder import Observer
from edge_infer.outputs.rows import Record, json_line
from edge_infer.sources import Clip
from edge_infer.sources.clip import ASSUMED_FPS


def run_batch(
    run: FileRun,
    json: bool,
    print_rows: bool,
    captions: Mapping[Path, str] | None = None,
    list_passed_over: bool = False,
) -> int:
    """Returns the exit status. With `print_rows`, standard output has a row for each frame or film."""
    with ExitStack() as stack:
        about = run.job.about
        classifier = None if run.ray_address else stack.enter_context(load_job(run.job))
        print_note(f"{about} {describe_backend(classifier)}" if classifier else about)
        printer = stack.enter_context(closing(_Printer(run, json, print_rows, captions or {})))
        observer = Observer(printer.start_clip, printer.count_frame)
        outcomes = run.outcomes(classifier, observer, print_row if print_rows else None)
        for outcome in stack.enter_context(closing(outcomes)):
            printer.show(outcome)
    for line in run.totals.describe():
        print_note(line)
    if list_passed_over:
        for path, cause in run.totals.passed_over:
            print_note(f"  {path}: {cause}")
    elif run.totals.passed_over:
        print_note("--list-passed-over names them.")
    print_written(*run.written)
    return 0 if run.totals.words and not run.totals.failures else 1


def print_row(result: Record) -> None:
    sys.stdout.write(json_line(result))
    sys.stdout.flush()


class _Printer:
    """Progress, and each file's result."""

    def __init__(self, run: FileRun, json: bool, print_rows: bool, captions: Mapping[Path, str]) -> None:
        self._job, self._print_rows, self._captions = run.job, print_rows, captions
        self._done, self._total = 0, len(run.files)
        # Where a file has one row, that row is its result, which need not be printed again.
        one_row = not run.job.task.live
        self._json = json and not (one_row and print_rows)
        self._describes = not (one_row and (print_rows or run.outputs.rows))
        # A line for each file is its own progress, unless the lines go elsewhere.
        lines_show = sys.stdout.isatty() and (json or not run.outputs.rows)
        self._file_meter = ProgressMeter("Files", self._total, bar_allowed=one_row and not lines_show)
        self._frame_meter: ProgressMeter | None = None

    def start_clip(self, clip: Clip) -> None:
        if clip.rate_assumed:
            print_note(f"{clip.path}: has no timing, so {ASSUMED_FPS:g} frames a second is assumed")
        title = f"{self._done + 1}/{self._total} {clip.path.name}"
        self._frame_meter = ProgressMeter(title, clip.frame_count_hint, bar_allowed=not self._print_rows)

    def count_frame(self, _: object) -> None:
        if self._frame_meter:
            self._frame_meter.advance()

    def show(self, outcome: Outcome) -> None:
        self._end_clip()
        self._file_meter.advance()
        self._done += 1
        result = outcome.result
        if isinstance(result, InputError):
            if self._json and not self._print_rows:
                print_row(result)
        elif result and self._json:
            print_row(result)
        elif result and self._describes:
            name = self._captions.get(outcome.path, str(result.source))
            lines = self._job.task.summary.describe_result(result, name, self._job.model.manifest)
            print_lines(lines, sys.stderr if self._print_rows else sys.stdout)
        if outcome.failure:
            print_error(str(outcome.failure))

    def close(self) -> None:
        self._end_clip()
        self._file_meter.close()

    def _end_clip(self) -> None:
        if self._frame_meter:
            self._frame_meter.close()
