"""Writes a model that takes as long as a real one and knows nothing, for timing hardware. Needs no torch."""

from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer.backends.onnx_runtime import OnnxRuntimeBackend, Session
from edge_infer.errors import UsageError
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.export.precision import check_precision, lower_precision
from edge_infer.fitting.gaussians import Gaussians
from edge_infer.manifest import Manifest, Preprocessing, Scorer
from edge_infer.model_folder import ModelFolder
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
        graph, name, classes = untrained_efficientnet(backbone, size_px), f"efficientnet_{backbone}", _CLASSES
    else:
        model = ModelFolder.open(like)
        if model.ensemble:
            raise UsageError(f"{like}: is a chest model; export it with --precision, and time that")
        if model.manifest.precision != "fp32":
            raise UsageError(f"{like}: is {model.manifest.precision}; only an fp32 model can change its precision")
        graph, name, classes = model.backbone, model.manifest.backbone_name, len(model.manifest.classes)
        size_px = model.manifest.preprocessing.size_px
    probes = draw_probes(size_px)
    graph = lower_precision(graph, precision, probes)
    features = Session(graph, threads=1)(probes[:, None])
    rng, width, spread = np.random.default_rng(0), features.shape[1], float(features.std())
    whitening = (np.eye(width) + np.tril(rng.normal(0, 0.01, (width, width)), -1)) / spread
    means = rng.normal(0, spread, (classes, width))
    gaussians = Gaussians(np.ones(classes, np.int64), means, whitening.astype(np.float32))
    manifest = Manifest(
        classes=[f"class {number}" for number in range(classes)],
        preprocessing=Preprocessing(size_px),
        scorer=Scorer(threshold=1e-9, temperature=1.0),
        calibration={},
        fitted_by=OnnxRuntimeBackend.name,
        probe_scores=gaussians.distances(features).min(axis=1).tolist(),
        provenance={"recipe": {"backbone": name}},
        notice="A stand-in for timing, which knows no view.",
        precision=precision,
    )
    background = Gaussians(gaussians.counts[:1], means[:1], gaussians.whitening)
    ModelFolder(manifest, graph, gaussians, background, np.zeros(101), probes).write(Path(out))
