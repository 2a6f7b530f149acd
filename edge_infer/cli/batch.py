"""Takes the files of one `run` through the model, and prints what comes back."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from edge_infer.archive import Job, Outcome, list_files, run_archive
from edge_infer.cli.loading import describe_backend, describe_model, load_job
from edge_infer.cli.settings import Settings, print_row
from edge_infer.cli.summary import describe_clip, describe_film, describe_totals, plural
from edge_infer.cli.terminal import Meter, complain, printable, say
from edge_infer.errors import InputError
from edge_infer.model_folder import ModelFolder
from edge_infer.outputs.report import Report
from edge_infer.sources import Clip
from edge_infer.sources.clip import ASSUMED_FPS
from edge_infer.views.classifier import Step
from edge_infer.views.drift import DriftMonitor
from edge_infer.views.results import ClipResult
from edge_infer.xray.classifier import open_enrolled
from edge_infer.xray.results import XrayResult


def run_batch(
    inputs: list[Path],
    settings: Settings,
    chest: bool = False,
    ray_address: str | None = None,
    restart: bool = False,
    captions: Mapping[Path, str] | None = None,
) -> int:
    """Returns the exit status."""
    files, passed_over = list_files(inputs)
    settings.check_outputs([file.path for file in files])
    model = open_enrolled(settings.model) if chest else ModelFolder.open(settings.model, "views")
    manifest, wanted = model.manifest, settings.wanted(model.manifest)
    job = Job(model, settings.backend, settings.threads, settings.crop, bool(settings.report), wanted)
    monitor, drift = DriftMonitor(model.score_quantiles, manifest.scorer.threshold), None
    printer = _Printer(settings, chest, len(files), manifest.scorer.threshold, captions or {})
    about = describe_model(manifest)
    report = Report(settings.report, about, tuple(manifest.classes) if chest else None) if settings.report else None
    with ExitStack() as stack:
        if classifier := None if ray_address else load_job(job):
            stack.callback(classifier.close)
        say(f"{about} {describe_backend(classifier)}" if classifier else about)
        stack.callback(printer.close)
        if overlay := settings.open_overlay(stack, manifest):
            printer.draw = overlay.write
        outcomes = run_archive(
            job,
            files,
            print_row if settings.streams else settings.output,
            ray_address=ray_address,
            resume=not (restart or overlay),  # a video cannot be added to
            classifier=classifier,
            observer=printer.observe,
            monitor=monitor,
        )
        started = time.perf_counter()
        for outcome in stack.enter_context(closing(outcomes)):
            printer.show(outcome)
            passed_over, drift = passed_over + (outcome.result is None), monitor.check() or drift
            if report and outcome.result:
                report.add(outcome.result, outcome.pictures)
    notes = [describe_totals(printer.words, printer.failures, printer.frames, time.perf_counter() - started, chest)]
    notes += [str(drift)] * bool(drift)
    if passed_over:
        notes.append(f"Passed over {plural(passed_over, 'file')}: hidden, or no {'X-ray' if chest else 'ultrasound'}.")
    if report:
        report.write(*notes)
    for note in notes:
        say(note)
    settings.say_written(overlay_too=bool(printer.frames))
    return 0 if printer.words and not printer.failures else 1


class _Printer:
    """Progress, a line for each file, and the counts for the last lines."""

    def __init__(
        self, settings: Settings, chest: bool, total: int, threshold: float, captions: Mapping[Path, str]
    ) -> None:
        self._settings, self._total, self._threshold, self._captions = settings, total, threshold, captions
        # With rows on standard output, a film's row is its line, and a clip's line goes to standard error.
        self._json = settings.json and not (chest and settings.streams)
        self._lists_films = not settings.output
        self._done, self._clip_meter = 0, Meter("", None, False)
        # A line for each film is its own progress, unless the lines go elsewhere.
        lines_show = sys.stdout.isatty() and (settings.json or settings.streams or self._lists_films)
        self._meter = Meter("Files", total, bar_allowed=chest and not lines_show)
        self.draw: Callable[[Step], object] = lambda _: None
        self.words, self.failures, self.frames = Counter[str](), 0, 0

    def observe(self, clip: Clip) -> Callable[[Step], object]:
        if clip.rate_assumed:
            say(f"{clip.path}: has no timing, so {ASSUMED_FPS:g} frames a second is assumed")
        title = f"{self._done + 1}/{self._total} {clip.path.name}"
        self._clip_meter = meter = Meter(title, clip.frame_count_hint, not self._settings.streams)

        def on_step(step: Step) -> None:
            self.draw(step)
            meter.advance()

        return on_step

    def show(self, outcome: Outcome) -> None:
        self._clip_meter.close()
        self._meter.advance()
        self._done, result, streams = self._done + 1, outcome.result, self._settings.streams
        if result is None:
            return
        if self._json and not (streams and isinstance(result, InputError)):
            print_row(result)
        elif isinstance(result, ClipResult):
            lines = describe_clip(result, self._captions.get(outcome.path, result.source))
            print(*map(printable, lines), sep="\n", file=sys.stderr if streams else sys.stdout, flush=True)
        elif isinstance(result, XrayResult) and self._lists_films:
            print(printable(describe_film(result, self._threshold)), flush=True)
        if not (outcome.resumed or isinstance(result, InputError)):
            self.frames += result.frames if isinstance(result, ClipResult) else 1
        if outcome.failure:
            self.failures += 1
            complain(str(outcome.failure))
        elif not isinstance(result, InputError):
            self.words[result.word if isinstance(result, ClipResult) else result.label or "rejected"] += 1

    def close(self) -> None:
        self._clip_meter.close()
        self._meter.close()
