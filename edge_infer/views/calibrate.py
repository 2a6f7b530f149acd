"""Adapts a view model to a site from its own labelled clips. Needs no torch and no training."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers, Picture
from edge_infer.backends import Backend, load_backend
from edge_infer.data import UNKNOWN
from edge_infer.data.labels import read_labels
from edge_infer.data.samples import Sample, inspect_scans, spelled_as
from edge_infer.data.splits import with_patients_splits
from edge_infer.errors import UsageError
from edge_infer.fitting import FALSE_REJECTION_RATE
from edge_infer.fitting.calibration import calibrated, open_base
from edge_infer.fitting.features import FileFeatures, extract_features
from edge_infer.fitting.site import SiteFit, ViewThreshold, fit_site
from edge_infer.fitting.threshold import rejected_share
from edge_infer.model_folder import Manifest, ModelFolder, ViewHead
from edge_infer.preprocess import prepare_frame
from edge_infer.progress import SILENT, Progress
from edge_infer.scorers import REJECTED, DecisionRule
from edge_infer.system.text import plural

MOST_FILES = 5_000
_FRAMES_PER_FILE = 8
_MOST_FRAMES = 20_000
_OUTLIER = 3.0  # times the usual score
_METHODS = {
    "conformal": "from its own patients",
    "pooled": "shared with the other views that have too few",
    "few": "the highest of its few patients', which promises no rate",
    "base": "the base's, which promises no rate here",
}
_CAPPED = "held down to keep other views out, which promises no rate"


@dataclass(frozen=True)
class ViewCalibration:
    """Shares are of frames, with patients weighted equally."""

    files: int
    patients: int
    views: dict[str, ViewThreshold]
    rejected_before: float | None  # of the views that the base knew
    rejected_after: float  # each under statistics that were fitted without its patient
    rejected_by_view: dict[str, float]  # likewise, of the views that have files
    unknown_accepted: tuple[float, float] | None  # before and after, of the files labelled "unknown"
    backend: str
    false_rejection_rate: float

    def describe(self) -> list[str]:
        lines = [f"Calibrated on {plural(self.files, 'file')} of {plural(self.patients, 'patient')} ({self.backend})."]
        for name, view in self.views.items():
            lines += self._describe_view(name, view)
        if self.rejected_before is not None:
            lines.append(f"The base rejected {self.rejected_before:.1%} of the frames of its views.")
        lines.append(f"Now {self.rejected_after:.1%} of the frames are rejected, each with its patient held out.")
        if self.unknown_accepted:
            before, after = self.unknown_accepted
            lines.append(f"Of the frames labelled unknown, {before:.1%} were accepted, and now {after:.1%} are.")
        elif any(view.new for view in self.views.values()):
            lines.append("Other views can pass as a new one. To measure that, add files labelled 'unknown'.")
        return lines

    def _describe_view(self, name: str, view: ViewThreshold) -> Iterator[str]:
        rate = self.false_rejection_rate
        title = f"{name} (new)" if view.new else name
        method = _CAPPED if view.capped else _METHODS[view.method]
        line = f"  {title}: {plural(view.patients, 'patient')}, threshold {view.threshold:.0f}, {method}."
        if view.patients_lacking:
            line += f" A rate of {100 * rate:g}% for this view takes {plural(view.patients_lacking, 'more patient')}."
        yield line
        if (share := self.rejected_by_view.get(name, 0)) > max(2 * rate, 0.1):
            yield f"    Held out, {share:.0%} of its frames are rejected. Add patients, or `train` on them."


def calibrate_views(
    data: str | PathLike[str],
    out: str | PathLike[str],
    model: str | PathLike[str] | None = None,
    *,
    false_rejection_rate: float = FALSE_REJECTION_RATE,
    backend: str = "auto",
    force: bool = False,
    progress: Progress = SILENT,
) -> ViewCalibration:
    """Write the model folder `out`: `model`, or the starter, with the site's statistics and thresholds.

    A label that the model lacks becomes a new view. Files labelled "unknown" are only measured.
    """
    with open_base(ViewHead, model, Path(out), false_rejection_rate, force) as base:
        adapted, found = _adapt(base, Path(data), false_rejection_rate, backend, progress)
        adapted.write(Path(out), force)
    return found


def _adapt(
    base: ModelFolder[ViewHead], data: Path, rate: float, backend: str, progress: Progress
) -> tuple[ModelFolder[ViewHead], ViewCalibration]:
    engine = load_backend(base.network(features=True), backend)
    known, old_rule = base.manifest.classes, base.manifest.scorer
    samples = _read(data, known, progress)
    classes = [*known, *sorted({sample.label for sample in samples} - {*known, UNKNOWN})]
    frames = _extract(engine, samples, classes, base.manifest.preprocessing.size_px, progress)
    old_distances = base.head.scorer.distances(frames.values)

    outliers = _find_outliers(samples, frames.files, old_distances.min(axis=1), base.manifest, progress)
    unknown = frames.targets == len(classes)
    used = ~unknown & ~outliers[frames.files]
    if not used.any():
        raise UsageError(f"{data}: has no file of a view; label files with their views, such as {', '.join(known)}")
    site = frames.rows(used)
    fitted = fit_site(base.head.scorer, old_rule, site, classes, rate, base.head.unknowns)
    _note_raised_thresholds(fitted, [samples[at] for at in site.files], old_rule, progress)

    before = old_rule.decide(old_distances, known)
    after = np.full_like(before, REJECTED)
    after[used] = fitted.rule.decide(fitted.distances, classes)
    if unknown.any():
        after[unknown] = fitted.rule.decide(fitted.scorer.distances(frames.values[unknown]), classes)

    def rejected(decisions: Integers, rows: Flags) -> float:
        return rejected_share(decisions[rows], frames.patients[rows])

    familiar = used & (frames.targets < len(known))
    by_view = {classes[at]: rejected(after, used & (frames.targets == at)) for at in np.unique(site.targets)}
    found = ViewCalibration(
        files=len(np.unique(site.files)),
        patients=site.patient_count,
        views=fitted.views,
        rejected_before=rejected(before, familiar) if familiar.any() else None,
        rejected_after=rejected(after, used),
        rejected_by_view=by_view,
        unknown_accepted=(1 - rejected(before, unknown), 1 - rejected(after, unknown)) if unknown.any() else None,
        backend=engine.name,
        false_rejection_rate=rate,
    )
    views = {name: {"method": v.method, "patients": v.patients, "capped": v.capped} for name, v in found.views.items()}
    measured = {"frames_rejected": found.rejected_after}
    adapted = calibrated(base, fitted.scorer, fitted.rule, site, fitted.distances, rate, views=views, measured=measured)
    if notice := base.manifest.notice:
        notice = f"Calibrated to a site, for {', '.join(classes)}. Its base: {notice}"
    return adapted.with_manifest(classes=classes, fitted_by=engine.name, notice=notice), found


def holds_views(data: Path) -> bool:
    """Whether a label of `data` is one of the starter's views."""
    views = {view.casefold() for view in Manifest.read(ViewHead.STARTER).classes}
    try:
        return any(file.label.casefold() in views for file in read_labels(data))
    except UsageError:  # films need no labels
        return False


def _read(data: Path, known: list[str], progress: Progress) -> list[Sample]:
    files = with_patients_splits(read_labels(data, progress), progress)
    if held_out := sum(file.split == "test" for file in files):
        progress.note(f"Left out {held_out} rows whose split is test.")
    if len(files) - held_out > MOST_FILES:
        raise UsageError(f"{data}: lists {len(files):,} files; the limit is {MOST_FILES:,}, so give a sample of them")
    if not (samples := inspect_scans([file for file in files if file.split != "test"], progress)):
        raise UsageError(f"{data}: lists no ultrasound to calibrate on")
    return spelled_as([*known, UNKNOWN], samples)


def _extract(
    engine: Backend, samples: list[Sample], classes: list[str], size_px: int, progress: Progress
) -> FileFeatures:
    count = min(_FRAMES_PER_FILE, _MOST_FRAMES // len(samples))

    def batches_of(sample: Sample) -> Iterator[Picture]:
        for frame in sample.read(sample.spread(count)):
            yield prepare_frame(frame, size_px).pixels[None]

    def embed(batch: Picture) -> Floats:
        return engine.infer_on_one_lane(batch)["embedding"]

    targets = [[*classes, UNKNOWN].index(sample.label) for sample in samples]
    return extract_features(samples, targets, batches_of, embed, "Measuring files", progress, engine.lanes)


def _find_outliers(samples: list[Sample], files: Integers, scores: Floats, base: Manifest, progress: Progress) -> Flags:
    """For each file, whether it lies far outside both the base and the site's other files of its view.

    With 20 patients the highest score sets the threshold, so one such file would let every unknown view through.
    """
    medians = np.array([np.median(scores[files == at]) for at in range(len(samples))])
    labels = np.array([sample.label for sample in samples])
    outliers = np.zeros(len(samples), bool)
    for view in set(base.classes) & set(labels):
        usual = max(base.scorer.threshold_of(view), float(np.median(medians[labels == view])))
        outliers |= (labels == view) & ~(medians <= base.scorer.times(_OUTLIER, usual))
    for at in np.flatnonzero(outliers):
        progress.note(f"Left out {samples[at].path}, which looks nothing like {samples[at].label}; check its label.")
    return outliers


def _note_raised_thresholds(fitted: SiteFit, owners: list[Sample], old_rule: DecisionRule, progress: Progress) -> None:
    scores = fitted.distances.min(axis=1)
    for name, view in fitted.views.items():
        if view.patients and view.threshold > old_rule.threshold_of(name):
            highest = max((at for at, sample in enumerate(owners) if sample.label == name), key=lambda at: scores[at])
            progress.note(
                f"{name}'s threshold is above the base's, so more unknown views may pass as {name}. "
                f"Its highest score is from {owners[highest].path}; check that file's label."
            )
