"""The parts of a new model's manifest that both tasks share."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer import __version__
from edge_infer.backends.onnx_runtime import OnnxRuntimeBackend
from edge_infer.fitting.threshold import Features
from edge_infer.manifest import Manifest, Preprocessing, Scorer
from edge_infer.model_folder import ModelFolder
from edge_infer.training.checkpoint import AnyCheckpoint


def first_manifest(
    trained: AnyCheckpoint[Any, Any],
    classes: list[str],
    scorer: Scorer,
    method: str,
    rate: float,
    training: Features,
    held_out: Features,
    precision: str,
) -> Manifest:
    """What is known once the threshold is set by `method`, for a false-rejection `rate`."""
    recipe = asdict(trained.recipe)
    if "start_from" in recipe:  # which is a path
        recipe["start_from"] = bool(recipe["start_from"])
    return Manifest(
        classes=classes,
        preprocessing=Preprocessing(trained.recipe.size_px, trained.preprocessing),
        scorer=scorer,
        calibration={"method": method, "false_rejection_rate": rate, "patients": len(np.unique(held_out.patients))},
        fitted_by=OnnxRuntimeBackend.name,
        probe_scores=[],
        provenance={
            "edge_infer": __version__,
            "recipe": recipe,
            "training_patients": len(np.unique(training.patients)),
        },
        precision=precision,
    )


def write_model(
    model: ModelFolder,
    out: Path,
    force: bool,
    measured: dict[str, float],
    provenance: dict[str, Any],
    licence: str | None,
    notice: str | None,
) -> Manifest:
    manifest = replace(
        model.manifest,
        calibration=model.manifest.calibration | {"measured": measured},
        provenance=model.manifest.provenance | provenance,
        licence=licence,
        notice=notice,
    )
    replace(model, manifest=manifest).write(out, force)
    return manifest
