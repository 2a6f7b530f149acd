"""Adapts a view model to a site from its own labelled clips. Needs no torch and no training."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer import atomic
from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.backends import Backend, load_backend
from edge_infer.errors import UsageError
from edge_infer.fitting.site import ViewThreshold, fit_site
from edge_infer.fitting.threshold import Features, patient_weights, patients_needed, score_percentiles
from edge_infer.labels import UNKNOWN, read_labels
from edge_infer.manifest import Scorer
from edge_infer.model_folder import MODEL_FILES, ModelFolder
from edge_infer.preprocess import prepare
from edge_infer.progress import SILENT, Progress
from edge_infer.read_ahead import map_ahead
from edge_infer.samples import Sample, inspect_scans, spelled_as

MOST_FILES = 5_000
_FRAMES_PER_FILE = 8
_MOST_FRAMES = 20_000
_MISFIT = 3.0  # times the usual score


@dataclass(frozen=True)
class Calibration:
    """Shares are of frames, with patients weighted equally."""

    files: int
    patients: int
    views: dict[str, ViewThreshold]
    rejected_before: float | None  # of the views that the base knew
    rejected_after: float  # each under statistics that were fitted without its patient
    rejected_by_view: dict[str, float]  # likewise, of the views that have files
    unknown_accepted: tuple[float, float] | None  # before and after, of the files labelled "unknown"
    backend: str


def calibrate_views(
    data: str | PathLike[str],
    out: str | PathLike[str],
    model: str | PathLike[str] | None = None,
    *,
    false_rejection_rate: float = 0.05,
    backend: str = "auto",
    force: bool = False,
    progress: Progress = SILENT,
) -> Calibration:
    """Write the model folder `out`: `model`, or the starter, with the site's statistics and thresholds.

    A label that the model lacks becomes a new view. Files labelled "unknown" are only measured.
    """
    data, out = Path(data), Path(out)
    patients_needed(false_rejection_rate)
    atomic.check_replaceable(out, MODEL_FILES, force)
    base = ModelFolder.open(model, "views")
    engine = load_backend(base.network(features=True), backend)
    known, old = base.manifest.classes, base.manifest.scorer
    samples = _read(data, known, progress)
    classes = [*known, *sorted({sample.label for sample in samples} - {*known, UNKNOWN})]
    values, owners = _extract(engine, samples, base.manifest.preprocessing.size_px, progress)
    targets = np.array([[*classes, UNKNOWN].index(samples[at].label) for at in owners])
    frames = Features(values, targets, np.array([samples[at].patient for at in owners]))
    before = base.scorer.distances(values)

    used = (targets < len(classes)) & ~_misfits(samples, owners, before.min(axis=1), known, old, progress)
    if not used.any():
        raise UsageError(f"{data}: has no file of a view; label files with their views, such as {', '.join(known)}")
    site = frames.rows(used)
    fitted = fit_site(base.scorer, old, site, classes, false_rejection_rate, base.unknowns)
    _name_the_highest(fitted.views, fitted.scores, [samples[at] for at in owners[used]], old, progress)

    def rejected(distances: Floats, scorer: Scorer, rows: Flags) -> float:
        limits = np.array([scorer.threshold_of(name) for name in classes])[distances.argmin(axis=1)]
        return float(patient_weights(frames.patients[rows]) @ ~(distances.min(axis=1) <= limits))

    familiar, strange = used & (targets < len(known)), targets == len(classes)
    unknown_accepted = None
    if strange.any():
        after = fitted.scorer.distances(values[strange])
        unknown_accepted = 1 - rejected(before[strange], old, strange), 1 - rejected(after, fitted.settings, strange)
    found = Calibration(
        files=len(np.unique(owners[used])),
        patients=len(np.unique(site.patients)),
        views=fitted.views,
        rejected_before=rejected(before[familiar], old, familiar) if familiar.any() else None,
        rejected_after=rejected(fitted.distances, fitted.settings, used),
        rejected_by_view={
            classes[at]: rejected(fitted.distances[site.targets == at], fitted.settings, used & (targets == at))
            for at in np.unique(site.targets)
        },
        unknown_accepted=unknown_accepted,
        backend=engine.name,
    )
    calibration = {
        "method": "site cross-fit",
        "false_rejection_rate": false_rejection_rate,
        "patients": found.patients,
        "views": {
            name: {"method": view.method, "patients": view.patients, "capped": view.capped}
            for name, view in found.views.items()
        },
        "measured": {"frames_rejected": found.rejected_after},
    }
    notice = (
        base.manifest.notice and f"Calibrated to a site, for {', '.join(classes)}. Its base: {base.manifest.notice}"
    )
    changes = {"scorer": fitted.settings, "calibration": calibration, "fitted_by": engine.name, "notice": notice}
    replace(
        base,
        manifest=replace(base.manifest, classes=classes, **changes),  # type: ignore[arg-type]
        gaussians=fitted.scorer.classes,
        global_gaussian=fitted.scorer.background,
        score_quantiles=score_percentiles(fitted.scores, site.patients),
    ).with_new_probes().write(out, force)
    return found


def _read(data: Path, known: list[str], progress: Progress) -> list[Sample]:
    files = read_labels(data, progress)
    if held_out := sum(file.split == "test" for file in files):
        progress.note(f"Left out {held_out} rows whose split is test.")
    if len(files) - held_out > MOST_FILES:
        raise UsageError(f"{data}: lists {len(files):,} files; the limit is {MOST_FILES:,}, so give a sample of them")
    if not (samples := inspect_scans([file for file in files if file.split != "test"], progress)):
        raise UsageError(f"{data}: lists no ultrasound to calibrate on")
    return spelled_as([*known, UNKNOWN], samples)


def _extract(engine: Backend, samples: list[Sample], size_px: int, progress: Progress) -> tuple[Floats, Integers]:
    """Features (N, D) of evenly spaced frames, and the number of each one's file (N,)."""
    count = min(_FRAMES_PER_FILE, _MOST_FRAMES // len(samples))

    def run(sample: Sample) -> Floats:
        pictures = (prepare(frame.image, size_px, frame.region).pixels for frame in sample.read(sample.spread(count)))
        return np.concatenate([engine.infer_on_one_lane(pixels[None])["embedding"] for pixels in pictures])

    blocks = list(progress.track(map_ahead(run, samples, engine.lanes), "Measuring files", len(samples)))
    return np.concatenate(blocks), np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])


def _misfits(
    samples: list[Sample], owners: Integers, scores: Floats, known: list[str], old: Scorer, progress: Progress
) -> Flags:
    """The frames of files that lie far outside both the base and the site's other files of their view.

    With 20 patients the highest score sets the threshold, so one such file would let every unknown view through.
    """
    medians = np.array([np.median(part) for part in np.split(scores, np.flatnonzero(np.diff(owners)) + 1)])
    labels, misfit = np.array([sample.label for sample in samples]), np.zeros(len(samples), bool)
    for view in set(known) & set(labels):
        limit = old.times(_MISFIT, max(old.threshold_of(view), float(np.median(medians[labels == view]))))
        misfit |= (labels == view) & ~(medians <= limit)
    for at in np.flatnonzero(misfit):
        progress.note(f"Left out {samples[at].path}, which looks nothing like {samples[at].label}; check its label.")
    return np.asarray(misfit[owners])


def _name_the_highest(
    views: dict[str, ViewThreshold], scores: Floats, owners: list[Sample], old: Scorer, progress: Progress
) -> None:
    for name, view in views.items():
        if view.patients and view.threshold > old.threshold_of(name):
            highest = max((at for at, sample in enumerate(owners) if sample.label == name), key=lambda at: scores[at])
            progress.note(
                f"{name}'s threshold is above the base's, so more unknown views may pass as {name}. "
                f"Its highest score is from {owners[highest].path}; check that file's label."
            )
