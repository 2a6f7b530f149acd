"""`edge-infer calibrate`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edge_infer.cli.options import Backend, Force, Out
from edge_infer.cli.summary import plural
from edge_infer.cli.terminal import TerminalProgress, printable, say
from edge_infer.errors import UsageError

if TYPE_CHECKING:
    from edge_infer.views.calibrate import Calibration

_METHODS = {
    "conformal": "from its own patients",
    "pooled": "shared with the other views that have too few",
    "few": "the highest of its few patients', which promises no rate",
    "base": "the base's, which promises no rate here",
}
_CAPPED = "held down to keep other views out, which promises no rate"


def calibrate(
    data: Annotated[Path, Option(metavar="DIR_OR_CSV", help="The site's labelled clips, or its frontal chest films.")],
    out: Out,
    model: Annotated[
        Path | None, Option(metavar="BASE", help="The model to adapt.", show_default="the starter that fits the data")
    ] = None,
    false_rejection_rate: Annotated[float, Option(help="Share of good frames or films that may be rejected.")] = 0.05,
    backend: Backend = "auto",
    force: Force = False,
) -> None:
    """Adapt a model to a site's own scanner, and add views to it. Needs no torch and no training.

    Example: edge-infer calibrate --data site/labels.csv --out site-model
    """
    from edge_infer.views.calibrate import calibrate_views
    from edge_infer.xray.calibrate import calibrate_gate

    rate, progress = false_rejection_rate, TerminalProgress()
    if _is_for_chest(data, model):
        gate = calibrate_gate(data, out, model, false_rejection_rate=rate, force=force, progress=progress)
        print(f"Of {gate.films} films of {gate.patients} patients, the gate rejected {gate.rejected_before:.1%}.")
        print(f"Refitted, it rejects {gate.rejected_after:.1%}, of patients who were held out.")
    else:
        found = calibrate_views(
            data, out, model, false_rejection_rate=rate, backend=backend, force=force, progress=progress
        )
        print(*map(printable, _describe(found, rate)), sep="\n")
    say(f"Wrote {out}")


def _is_for_chest(data: Path, model: Path | None) -> bool:
    from edge_infer.labels import read_labels
    from edge_infer.model_folder import ModelFolder
    from edge_infer.xray.calibrate import holds_films

    manifest = ModelFolder.open(model).manifest
    if model:
        return manifest.task == "xray"
    with suppress(UsageError):  # films need no labels
        if {file.label.casefold() for file in read_labels(data)} & {view.casefold() for view in manifest.classes}:
            return False
    return holds_films(data)


def _describe(found: "Calibration", rate: float) -> list[str]:
    lines = [f"Calibrated on {plural(found.files, 'file')} of {plural(found.patients, 'patient')} ({found.backend})."]
    for name, view in found.views.items():
        line = f"  {name}{' (new)' * view.new}: {plural(view.patients, 'patient')}, threshold {view.threshold:.0f}"
        lacking = f" A rate of {100 * rate:g}% for this view takes {plural(view.patients_lacking, 'more patient')}."
        lines.append(
            f"{line}, {_CAPPED if view.capped else _METHODS[view.method]}.{lacking * bool(view.patients_lacking)}"
        )
        if (share := found.rejected_by_view.get(name, 0)) > max(2 * rate, 0.1):
            lines.append(f"    Held out, {share:.0%} of its frames are rejected. Add patients, or `train` on them.")
    if found.rejected_before is not None:
        lines.append(f"The base rejected {found.rejected_before:.1%} of the frames of its views.")
    lines.append(f"Now {found.rejected_after:.1%} of the frames are rejected, each with its patient held out.")
    if found.unknown_accepted:
        before, after = found.unknown_accepted
        lines.append(f"Of the frames labelled unknown, {before:.1%} were accepted, and now {after:.1%} are.")
    elif any(view.new for view in found.views.values()):
        lines.append("Other views can pass as a new one. To measure that, add files labelled 'unknown'.")
    return lines
