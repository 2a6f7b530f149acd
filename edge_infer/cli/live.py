"""`run --camera` and `run --realtime`: prints each change of view, until the source or the user ends it."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from edge_infer.archive import Job, list_files
from edge_infer.cli.loading import describe_backend, describe_model, load_job
from edge_infer.cli.settings import Settings, print_row
from edge_infer.cli.summary import plural
from edge_infer.cli.terminal import complain, printable, say
from edge_infer.errors import InputError, OtherModalityError
from edge_infer.live.follow import LiveStep
from edge_infer.live.sources import Camera, LiveSource, Realtime
from edge_infer.live.watch import watch
from edge_infer.model_folder import ModelFolder
from edge_infer.outputs.clip_report import ClipSection
from edge_infer.outputs.preview import Preview
from edge_infer.outputs.report import Report
from edge_infer.outputs.rows import RowWriter
from edge_infer.sources import open_video
from edge_infer.views.classifier import ViewClassifier
from edge_infer.views.results import LiveResult

_AGE_BINS_TO_DOUBLE = 32


def run_live(
    inputs: Camera | list[Path], settings: Settings, preview_port: int | None, duration_s: float | None, stall_s: float
) -> int:
    """Returns the exit status. Ctrl-C is how a camera's run ends, and so is no failure."""
    files = [] if isinstance(inputs, Camera) else list_files(inputs)[0]
    settings.check_outputs([file.path for file in files])
    folder, failures = ModelFolder.open(settings.model, "views"), list[InputError]()
    report = Report(settings.report, describe_model(folder.manifest)) if settings.report else None
    with ExitStack() as stack:
        job = Job(folder, settings.backend, settings.threads, only=settings.wanted(folder.manifest))
        model = stack.enter_context(load_job(job))
        assert isinstance(model, ViewClassifier)
        say(f"{describe_model(folder.manifest)} {describe_backend(model)}")
        painters: list[Callable[[LiveStep], object]] = []
        if preview_port is not None:
            preview = stack.enter_context(closing(Preview(preview_port, floor=folder.manifest.scorer.floor)))
            say(f"Preview: {preview.url} (from elsewhere, first: ssh -L {preview.port}:127.0.0.1:{preview.port} CART)")
            painters.append(lambda step: preview.show(step.result, step.frame))
        if overlay := settings.open_overlay(stack, folder.manifest):
            painters.append(overlay.write)
        rows: list[Callable[[LiveResult | InputError], object]] = [print_row] * (settings.json or settings.streams)
        if settings.output and not settings.streams:
            rows.append(stack.enter_context(closing(RowWriter(settings.output, live=True))).write)
        if report:
            stack.callback(report.write)

        def play(source: LiveSource) -> None:
            totals, section = _Totals(model, not (settings.json or settings.streams)), ClipSection(model.classes)
            try:
                with closing(watch(model, source, stall_s, duration_s)) as steps:
                    for step in steps:
                        for write in rows:
                            write(step.result)
                        for paint in painters:
                            paint(step)
                        totals.add(step.result)
                        if report:
                            section.add(step.result, step.frame)
            finally:
                if totals.words:
                    say(summary := f"{source.name}: {totals.describe()}")
                    if report:
                        report.add_section(summary, section.html())
            if not totals.words:
                raise InputError(source.name, "gave no frame in the time allowed")

        def fail(error: InputError) -> None:
            failures.append(error)
            complain(str(error))
            for write in rows:
                write(error)

        if isinstance(inputs, Camera):
            try:
                with suppress(KeyboardInterrupt):
                    play(inputs)
            except InputError as error:
                fail(error)
        for file in files:
            try:
                play(Realtime(open_video(file.path, settings.crop)))
            except InputError as error:
                if file.named or not isinstance(error, OtherModalityError):
                    fail(error)
    settings.say_written(overlay_too=not failures)
    return int(bool(failures))


class _Totals:
    """Counts in memory that does not grow, and says what changes."""

    def __init__(self, model: ViewClassifier, to_stdout: bool) -> None:
        self._model, self._stream = model, sys.stdout if to_stdout else sys.stderr
        self._shown, self._drifting, self._dropped = "", False, 0
        self.words, self._ages = Counter[str](), Counter[int]()

    def add(self, result: LiveResult) -> None:
        if (state := result.word + " (frozen)" * result.frozen) != self._shown:
            print(printable(f"{result.time_s:9.2f} s  {state}"), file=self._stream, flush=True)
            self._shown = state
        if result.reason != "no_signal":
            self.words[result.word] += 1
            self._dropped += result.dropped
            self._ages[math.ceil(_AGE_BINS_TO_DOUBLE * math.log2(max(result.age_ms, 0.01)))] += 1
        if self.words.total() % 256 == 0:
            if (drift := self._model.drift) and not self._drifting:
                say(str(drift))
            self._drifting = drift is not None

    def describe(self) -> str:
        counts = ", ".join(f"{count} {word}" for word, count in self.words.most_common())
        p50, p99 = self._ages_ms((0.5, 0.99))
        ages = f"Frame age: median {p50:.1f} ms, p99 {p99:.1f} ms."
        return f"{plural(self.words.total(), 'frame')} decided ({counts}), {self._dropped} dropped. {ages}"

    def _ages_ms(self, shares: Iterable[float]) -> list[float]:
        reached, total = [], 0
        for step, count in sorted(self._ages.items()):
            reached.append((step, total := total + count))
        return [
            2 ** (next(s for s, seen in reached if seen >= share * total) / _AGE_BINS_TO_DOUBLE) for share in shares
        ]
