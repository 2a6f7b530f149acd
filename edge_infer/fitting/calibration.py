"""The first and the last step of `calibrate`, which both tasks share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from edge_infer.arrays import Floats
from edge_infer.fitting.features import Features
from edge_infer.fitting.threshold import patients_needed, score_percentiles
from edge_infer.model_folder import MODEL_FILES, ModelFolder
from edge_infer.model_folder.folder import TaskHead
from edge_infer.scorers import DecisionRule, Mahalanobis
from edge_infer.system import atomic


@contextmanager
def open_base(
    kind: type[TaskHead], model: str | PathLike[str] | None, out: Path, rate: float, force: bool
) -> Iterator[ModelFolder[TaskHead]]:
    """The model to adapt, with `out` claimed. A wrong rate or destination is refused now, before any file is read."""
    patients_needed(rate)
    with atomic.claim_folder(out, MODEL_FILES, force):
        yield ModelFolder.open_as(kind, model)


def calibrated(
    base: ModelFolder[TaskHead],
    scorer: Mahalanobis,
    rule: DecisionRule,
    site: Features,
    distances: Floats,
    rate: float,
    **record: object,
) -> ModelFolder[TaskHead]:
    """`base` with a site's statistics and thresholds. `distances` are the site's, cross-fitted by patient."""
    calibration = {"method": "site cross-fit", "false_rejection_rate": rate, "patients": site.patient_count, **record}
    quantiles = score_percentiles(distances.min(axis=1), site.patients)
    model = replace(base, head=replace(base.head, scorer=scorer), score_quantiles=quantiles)
    return model.with_manifest(scorer=rule, calibration=calibration).with_new_probes()
