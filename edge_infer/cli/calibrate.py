"""`edge-infer calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from edge_infer.cli.options import BackendName, Force, Out, Rate
from edge_infer.cli.terminal import TerminalProgress, print_lines, print_written
from edge_infer.fitting import FALSE_REJECTION_RATE


def calibrate(
    data: Annotated[Path, Option(metavar="DIR_OR_CSV", help="The site's labelled clips, or its frontal chest films.")],
    out: Out,
    model: Annotated[
        Path | None, Option(metavar="BASE", help="The model to adapt.", show_default="the starter that fits the data")
    ] = None,
    false_rejection_rate: Rate = FALSE_REJECTION_RATE,
    backend: BackendName = "auto",
    force: Force = False,
) -> None:
    """Adapt a model to a site's own scanner, and add views to it. Needs no torch and no training.

    Example: edge-infer calibrate --data site/labels.csv --out site-model
    """
    from edge_infer import tasks

    rate, progress = false_rejection_rate, TerminalProgress()
    found = tasks.calibrate(
        data, out, model, false_rejection_rate=rate, backend=backend, force=force, progress=progress
    )
    print_lines(found.describe())
    print_written(out)
