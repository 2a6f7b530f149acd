"""Takes the files of one `run` through the model, and prints and writes what comes back."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from edge_infer.atomic import check_writable
from edge_infer.cli.loading import describe_backend, load_classifier
from edge_infer.cli.summary import describe_clip, describe_totals, plural, verdict_word
from edge_infer.cli.terminal import complain, metered, printable, say
from edge_infer.errors import InputError, OtherModalityError, UsageError
from edge_infer.outputs.rows import Record, RowWriter, json_line
from edge_infer.sources import expand_folders, open_video
from edge_infer.sources.clip import ASSUMED_FPS
from edge_infer.views.classifier import Step, ViewClassifier
from edge_infer.views.drift import Drift
from edge_infer.views.results import FrameResult

STANDARD_OUTPUT = Path("-")


def run_batch(
    inputs: list[Path],
    model: Path | None = None,
    backend: str = "auto",
    threads: int | None = None,
    json: bool = False,
    output: Path | None = None,
    overlay: Path | None = None,
    captions: Mapping[Path, str] | None = None,
    crop: Sequence[int] | None = None,
) -> int:
    """Returns the exit status."""
    files, passed_over = expand_folders(inputs)
    streams = output == STANDARD_OUTPUT
    check_outputs(files, None if streams else output, overlay)
    with load_classifier(ViewClassifier, model, backend, threads) as classifier, ExitStack() as writers:
        views = ", ".join(classifier.classes)
        about = classifier.manifest.notice or f"This model knows {views}."
        say(f"{about} Not a cleared medical device. {describe_backend(classifier)}")
        batch = _Batch(classifier, json, streams, captions or {}, crop)
        if output:
            batch.write_row = print_row if streams else writers.enter_context(closing(RowWriter(output))).write
        if overlay:
            from edge_infer.outputs.overlay import OverlayWriter

            writer = OverlayWriter(overlay, floor=classifier.manifest.scorer.floor)
            batch.draw = writers.enter_context(closing(writer)).write
        started, named = time.perf_counter(), set(inputs)
        for number, path in enumerate(files, 1):
            try:
                batch.classify(path, f"{number}/{len(files)} {path.name}")
            except InputError as error:
                if isinstance(error, OtherModalityError) and path not in named:
                    passed_over += 1
                else:
                    batch.fail(error)
    say(describe_totals(batch.verdicts, batch.failures, batch.frames, time.perf_counter() - started))
    if batch.drift:
        say(str(batch.drift))
    if passed_over:
        say(f"Passed over {plural(passed_over, 'file')}: hidden, or no ultrasound.")
    for written in (overlay, None if streams else output):
        if written and batch.frames:
            say(f"Wrote {written}")
    return 0 if batch.verdicts and not batch.failures else 1


def check_outputs(files: list[Path], output: Path | None, overlay: Path | None) -> None:
    """Refuse a bad name before any file is emptied."""
    if output:
        RowWriter.check_name(output)
    if overlay:
        from edge_infer.outputs.overlay import OverlayWriter

        OverlayWriter.check_name(overlay)
    for target in filter(None, (output, overlay)):
        check_writable(target)
        if target.is_dir():
            raise UsageError(f"{target}: is a folder; give a file's name")
        if target.exists() and any(_same_file(file, target) for file in files):
            raise UsageError(f"{target}: is one of the inputs, and would be overwritten; write somewhere else")


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False


def print_row(result: Record) -> None:
    sys.stdout.write(json_line(result))
    sys.stdout.flush()


@dataclass
class _Batch:
    classifier: ViewClassifier
    json: bool
    streams: bool  # frame rows have standard output
    captions: Mapping[Path, str]
    crop: Sequence[int] | None
    write_row: Callable[[FrameResult | InputError], None] = lambda _: None
    draw: Callable[[Step], None] = lambda _: None
    verdicts: Counter[str] = field(default_factory=Counter)
    failures: int = 0
    frames: int = 0
    drift: Drift | None = None  # the last that was seen

    def classify(self, path: Path, title: str) -> None:
        clip = open_video(path, self.crop)
        if clip.rate_assumed:
            say(f"{path}: has no timing, so {ASSUMED_FPS:g} frames a second is assumed")
        with metered(title, clip.frame_count_hint, bar_allowed=not self.streams) as meter:

            def on_frame(step: Step) -> None:
                self.write_row(step.result)
                self.draw(step)
                meter.advance()

            result = self.classifier.classify(clip, on_frame)
        self.frames += result.frames
        self.drift = self.classifier.drift or self.drift
        if self.json:
            print_row(result)
        else:
            lines = describe_clip(result, self.captions.get(path, result.source))
            print(*map(printable, lines), sep="\n", file=sys.stderr if self.streams else sys.stdout, flush=True)
        if result.error:
            self._report(InputError(path, result.error))
        else:
            self.verdicts[verdict_word(result)] += 1

    def fail(self, error: InputError) -> None:
        if self.json and not self.streams:
            print_row(error)
        self._report(error)

    def _report(self, error: InputError) -> None:
        self.failures += 1
        self.write_row(error)
        complain(str(error))
