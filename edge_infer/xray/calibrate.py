"""Refits a chest model's gate to a site's own films, which need no labels. Needs no torch."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer.data.labels import read_unlabelled
from edge_infer.errors import InputError, UsageError
from edge_infer.fitting import FALSE_REJECTION_RATE
from edge_infer.fitting.calibration import calibrated, open_base
from edge_infer.fitting.features import Features, cross_fit, patient_folds
from edge_infer.fitting.threshold import conformal_threshold, patients_needed, rejected_share
from edge_infer.model_folder import ModelFolder, XrayHead
from edge_infer.progress import SILENT, Progress
from edge_infer.scorers import Mahalanobis
from edge_infer.xray.features import embed_films

_FARTHEST = 1.4  # in thresholds. Ultrasound starts a little above it.
_LEAST_KEPT = 0.9
_SAMPLED = 7


@dataclass(frozen=True)
class GateCalibration:
    films: int
    patients: int
    rejected_before: float  # shares of the site's films, with patients weighted equally
    rejected_after: float  # each under statistics that were fitted without its patient

    def describe(self) -> list[str]:
        return [
            f"Of {self.films} films of {self.patients} patients, the gate rejected {self.rejected_before:.1%}.",
            f"Refitted, it rejects {self.rejected_after:.1%}, of patients who were held out.",
        ]


def calibrate_gate(
    data: str | PathLike[str],
    out: str | PathLike[str],
    model: str | PathLike[str] | None = None,
    *,
    false_rejection_rate: float = FALSE_REJECTION_RATE,
    force: bool = False,
    progress: Progress = SILENT,
) -> GateCalibration:
    """Write the model folder `out`: the chest `model`, or the starter, with its classes and a new gate."""
    with open_base(XrayHead, model, Path(out), false_rejection_rate, force) as base:
        refitted, found = _refit(base, Path(data), false_rejection_rate, progress)
        refitted.write(Path(out), force)
    return found


def _refit(
    base: ModelFolder[XrayHead], data: Path, rate: float, progress: Progress
) -> tuple[ModelFolder[XrayHead], GateCalibration]:
    site = _read_site(data, base, progress)
    if (count := site.patient_count) < (needed := patients_needed(rate)):
        raise UsageError(
            f"{data}: has films of {count} patients, and a false-rejection rate of {100 * rate:g}% "
            f"takes {needed}; add {needed - count} more"
        )

    def adapt(films: Features) -> Mahalanobis:
        return base.head.scorer.adapted(films.values, films.targets, np.ones(len(films.targets)))

    distances = cross_fit(site, patient_folds(site.patients), lambda rest, fold: adapt(rest).distances(fold.values))
    old_rule = base.manifest.scorer
    rule = replace(old_rule, threshold=conformal_threshold(distances[:, 0], site.patients, rate))
    before = rejected_share(old_rule.decide(base.head.scorer.distances(site.values)), site.patients)
    after = rejected_share(rule.decide(distances), site.patients)
    refitted = calibrated(base, adapt(site), rule, site, distances, rate, measured={"films_rejected": after})
    return refitted, GateCalibration(len(distances), count, before, after)


def _read_site(data: Path, base: ModelFolder[XrayHead], progress: Progress) -> Features:
    """Only what looks like a chest film. Fitted to other pictures, the gate would let their kind through."""
    films = embed_films(base, read_unlabelled(data, progress), progress)
    if films.anonymous:
        progress.note(f"{films.anonymous} films have no patient in a table or a tag, so each counts as its own.")
    kept = (films.gate_ratios <= _FARTHEST) & ~films.negatives
    if not kept.mean() >= _LEAST_KEPT:
        raise UsageError(
            f"{data}: {np.sum(~kept)} of these {len(kept)} do not look like frontal chest X-rays, such as "
            f"{films.files[int(kept.argmin())].path}; remove them. The gate was not refitted"
        )
    for at in np.flatnonzero(~kept):
        progress.note(f"Left out {films.files[at].path}, which does not look like a frontal chest X-ray.")
    return Features(films.features, np.zeros_like(films.patients), films.patients).rows(kept)


def holds_films(data: Path) -> bool:
    """Whether most of a few files of `data` look like chest films to the starter's gate."""
    base, files = ModelFolder.open_as(XrayHead, None), read_unlabelled(data)
    sampled = files[:: math.ceil(len(files) / _SAMPLED)]
    films = 0
    for file in sampled:
        with suppress(InputError, UsageError):  # a video, or another modality
            films += embed_films(base, [replace(file, split=None)], SILENT).gate_ratios[0] <= _FARTHEST
    return bool(2 * films > len(sampled))
