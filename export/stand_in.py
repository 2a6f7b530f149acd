"""Writes a model that takes as long as a real one and knows nothing, for timing hardware. Needs no torch."""

from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer.backends.onnx_runtime import OnnxRuntimeBackend, OnnxSession
from edge_infer.errors import UsageError
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.export.precision import check_precision, lower_precision
from edge_infer.model_folder import Manifest, ModelFolder, ViewHead
from edge_infer.model_folder.manifest import Preprocessing
from edge_infer.scorers import DecisionRule, Mahalanobis
from edge_infer.scorers.gaussians import Gaussians
from edge_infer.scorers.mahalanobis import VARIANTS
from edge_infer.synthetic import draw_probes

_CLASSES = 15


def write_stand_in(
    out: str | PathLike[str],
    backbone: str | None = None,
    precision: str = "fp32",
    *,
    size_px: int = 224,
    like: str | PathLike[str] | None = None,
) -> None:
    """An untrained EfficientNet such as "b3", or else the backbone of the model `like`, or of the starter.

    Its threshold rejects every frame.
    """
    check_precision(precision)
    if backbone:
        graph = untrained_efficientnet(backbone, size_px)
        name = f"efficientnet_{backbone}"
        classes = _CLASSES
    else:
        model = ModelFolder.open(like)
        if (model.manifest.task, model.manifest.precision) != (ViewHead.TASK, "fp32"):
            raise UsageError(f"{like}: only an fp32 echo model can be converted; export it with --precision instead")
        graph, name, classes = model.backbone, model.manifest.backbone_name, len(model.manifest.classes)
        size_px = model.manifest.preprocessing.size_px
    probes = draw_probes(size_px)
    graph = lower_precision(graph, precision, probes)
    features = OnnxSession(graph, threads=1).embed(probes)
    rng = np.random.default_rng(0)
    width = features.shape[1]
    spread = float(features.std())
    whitening = (np.eye(width) + np.tril(rng.normal(0, 0.01, (width, width)), -1)) / spread
    means = rng.normal(0, spread, (classes, width))
    gaussians = Gaussians(np.ones(classes, np.int64), means, whitening.astype(np.float32))
    manifest = Manifest(
        classes=[f"class {number}" for number in range(classes)],
        preprocessing=Preprocessing(size_px),
        scorer=DecisionRule(threshold=1e-9, temperature=1.0),
        calibration={},
        fitted_by=OnnxRuntimeBackend.name,
        probe_scores=gaussians.distances(features).min(axis=1).tolist(),
        provenance={"recipe": {"backbone": name}},
        notice="A stand-in for timing, which knows no view.",
        precision=precision,
    )
    head = ViewHead(Mahalanobis(gaussians, None, VARIANTS[manifest.scorer.name]))
    ModelFolder(manifest, graph, head, np.zeros(101), probes).write(Path(out))
