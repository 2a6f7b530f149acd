"""`run --camera` and `run --realtime`: prints each change of view, until the source or the user ends it."""

import itertools
import math
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TextIO

from edge_infer.archive import Job, list_files
from edge_infer.cli.batch import print_row
from edge_infer.cli.loading import describe_backend, load_job
from edge_infer.cli.terminal import print_error, print_lines, print_note, print_written
from edge_infer.errors import InputError
from edge_infer.outputs.clip_report import ClipSection
from edge_infer.outputs.paths import OutputPaths
from edge_infer.outputs.preview import Preview
from edge_infer.outputs.report import Report
from edge_infer.outputs.rows import Row, RowWriter, columns_of
from edge_infer.sources import open_video
from edge_infer.sources.camera import Camera, LiveSource, Realtime
from edge_infer.system import atomic
from edge_infer.system.text import plural
from edge_infer.views.classifier import ViewClassifier
from edge_infer.views.live import watch
from edge_infer.views.results import LiveResult
from edge_infer.views.steps import LiveStep

_AGE_BINS_TO_DOUBLE = 32


def run_live(
    inputs: Camera | list[Path],
    job: Job,
    outputs: OutputPaths,
    print_rows: bool,
    preview_port: int | None,
    duration_s: float | None,
    stall_s: float,
) -> int:
    """Returns the exit status. Ctrl-C is how a camera's run ends, and so is no failure."""
    files = [] if isinstance(inputs, Camera) else list_files(inputs)[0]
    outputs.check([file.path for file in files])
    with ExitStack() as stack:
        model = stack.enter_context(load_job(job))
        print_note(f"{job.about} {describe_backend(model)}")
        player = _Player(model, print_rows, stall_s, duration_s)
        if preview_port is not None:
            preview = Preview(preview_port, floor=model.manifest.scorer.floor, stall_s=stall_s)
            stack.callback(preview.close)
            tunnel = f"ssh -L {preview.port}:127.0.0.1:{preview.port} CART"
            print_note(f"Preview: {preview.url} (from elsewhere, first: {tunnel})")
            player.painters.append(lambda step: preview.show(step.result, step.frame))
        if overlay := outputs.open_overlay(stack, model.manifest):
            player.painters.append(overlay.write)
        if outputs.rows:
            writer = stack.enter_context(closing(RowWriter(outputs.rows, columns=columns_of(LiveResult))))
            player.writers.append(writer.write)
        if outputs.report:
            stack.enter_context(atomic.claim(outputs.report))
            player.report = Report(outputs.report, job.about)
            stack.callback(player.write_report, outputs.report)

        if isinstance(inputs, Camera):
            try:
                with suppress(KeyboardInterrupt):
                    player.play(inputs)
            except InputError as error:
                player.fail(error)
        for file in files:
            try:
                player.play(Realtime(open_video(file.path, job.crop)))
            except InputError as error:
                if not file.may_skip(error):
                    player.fail(error)
    if player.decided:  # otherwise, earlier outputs were left as they were
        print_written(outputs.overlay, outputs.rows, outputs.report)
    return int(player.failed)


class _Player:
    """Takes a source through the model, and hands each step to the outputs."""

    def __init__(self, model: ViewClassifier, print_rows: bool, stall_s: float, duration_s: float | None) -> None:
        self._model, self._stall_s, self._duration_s = model, stall_s, duration_s
        self._stream = sys.stderr if print_rows else sys.stdout
        self.writers: list[Callable[[Row], object]] = [print_row] if print_rows else []
        self.painters: list[Callable[[LiveStep], object]] = []
        self.report: Report | None = None
        self.decided = self.failed = False

    def play(self, source: LiveSource) -> None:
        totals = _LiveTotals(self._model, self._stream)
        section = ClipSection(self._model.classes)
        try:
            with closing(watch(self._model, source, self._stall_s, self._duration_s)) as steps:
                for step in steps:
                    for write in self.writers:
                        write(step.result)
                    for paint in self.painters:
                        paint(step)
                    totals.add(step.result)
                    if self.report:
                        section.add(step)
        finally:
            if totals.words:
                self.decided = True
                summary = f"{source.name}: {totals.describe()}"
                print_note(summary)
                if self.report:
                    self.report.add_section(summary, section.html())
        if not totals.words:
            raise InputError(source.name, "gave no frame in the time allowed")

    def write_report(self, path: Path) -> None:
        if self.report and (self.decided or not path.exists()):
            self.report.write()

    def fail(self, error: InputError) -> None:
        self.failed = True
        print_error(str(error))
        for write in self.writers:
            write(error)


class _LiveTotals:
    """Counts in memory that does not grow, and says what changes."""

    def __init__(self, model: ViewClassifier, stream: TextIO) -> None:
        self._model, self._stream = model, stream
        self._shown, self._drifting, self._dropped = "", False, 0
        self.words, self._ages = Counter[str](), Counter[int]()

    def add(self, result: LiveResult) -> None:
        state = f"{result.word} (frozen)" if result.frozen else result.word
        if state != self._shown:
            print_lines([f"{result.time_s:9.2f} s  {state}"], self._stream)
            self._shown = state
        if result.reason != "no_signal":
            self.words[result.word] += 1
            self._dropped += result.dropped
            self._ages[math.ceil(_AGE_BINS_TO_DOUBLE * math.log2(max(result.age_ms, 0.01)))] += 1
        if self.words.total() % 256 == 0:
            if (drift := self._model.drift) and not self._drifting:
                print_note(str(drift))
            self._drifting = drift is not None

    def describe(self) -> str:
        counts = ", ".join(f"{count} {word}" for word, count in self.words.most_common())
        ages = f"Frame age: median {self._age_ms(0.5):.1f} ms, p99 {self._age_ms(0.99):.1f} ms."
        return f"{plural(self.words.total(), 'frame')} decided ({counts}), {self._dropped} dropped. {ages}"

    def _age_ms(self, quantile: float) -> float:
        bins = sorted(self._ages)
        reached = list(itertools.accumulate(self._ages[number] for number in bins))
        return float(2 ** (bins[bisect_left(reached, quantile * reached[-1])] / _AGE_BINS_TO_DOUBLE))
