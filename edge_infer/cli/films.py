"""Takes the films of one `run --images` through the model, and prints and writes what comes back."""

import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from edge_infer.cli.batch import STANDARD_OUTPUT, check_outputs, print_row
from edge_infer.cli.loading import describe_backend, load_classifier
from edge_infer.cli.summary import describe_film, plural
from edge_infer.cli.terminal import complain, metered, printable, say
from edge_infer.outputs.rows import RowWriter
from edge_infer.sources import expand_folders
from edge_infer.xray.classifier import Found, XrayClassifier


def run_films(
    inputs: list[Path], model: Path, backend: str, threads: int | None, json: bool, output: Path | None
) -> int:
    """Returns the exit status."""
    files, passed_over = expand_folders(inputs)
    table = None if output == STANDARD_OUTPUT else output
    json = json or output == STANDARD_OUTPUT
    check_outputs(files, table, None)
    labels, failures, named = Counter[str | None](), 0, set(inputs)
    with load_classifier(XrayClassifier, model, backend, threads) as classifier, ExitStack() as stack:
        about = f"{classifier.manifest.notice or ''} Each chest X-ray gets one of {', '.join(classifier.classes)}."
        say(f"{about.strip()} Not a cleared medical device. {describe_backend(classifier)}")
        writer = table and stack.enter_context(closing(RowWriter(table, classifier.classes)))
        # A line for each film is its own progress, unless the lines go elsewhere.
        listed = json or not writer
        meter = stack.enter_context(metered("Scoring", len(files), bar_allowed=not (listed and sys.stdout.isatty())))
        started = time.perf_counter()
        films = (path if path in named else Found(path) for path in files)
        for result in stack.enter_context(closing(classifier.stream(films))):
            meter.advance()
            if writer:
                writer.write(result)
            if json:
                print_row(result)
            if result.error:
                failures += 1
                complain(f"{result.source}: {result.error}")
                continue
            labels[result.label] += 1
            if listed and not json:
                print(printable(describe_film(result, classifier.threshold)), flush=True)
    elapsed_s, done = time.perf_counter() - started, labels.total() + failures
    counts = [f"{count} {label or 'rejected'}" for label, count in labels.most_common()]
    counts += [f"{failures} unreadable"] * bool(failures)
    speed = f" {elapsed_s:.1f} s, {done / elapsed_s:.0f} a second." if labels else ""
    say(f"{plural(done, 'file')}: {', '.join(counts) or 'no X-ray was found'}.{speed}")
    if passed_over := passed_over + len(files) - done:
        say(f"Passed over {plural(passed_over, 'file')}: hidden, or no X-ray.")
    if table:
        say(f"Wrote {table}")
    return 0 if labels and not failures else 1
