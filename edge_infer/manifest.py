"""manifest.json: what a model is, and how it was made. docs/model-folder.md describes each field."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edge_infer import preprocess
from edge_infer.errors import ModelError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Preprocessing:
    size_px: int
    method: str = preprocess.METHOD


@dataclass(frozen=True)
class Scorer:
    threshold: float
    temperature: float
    name: str = "mahalanobis"
    layers: list[str] = field(default_factory=lambda: ["features"])  # the graph's outputs that it reads


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    preprocessing: Preprocessing
    scorer: Scorer
    calibration: dict[str, Any]  # how the threshold was set, and the rates measured with it
    fitted_by: str  # the backend whose features gave the statistics
    probe_scores: list[float]
    provenance: dict[str, Any]
    licence: str | None = None
    notice: str | None = None  # shown on each run
    task: str = "views"
    precision: str = "fp32"
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 by file name
    format_version: int = FORMAT_VERSION

    @property
    def backbone_name(self) -> str:
        return str(self.provenance.get("recipe", {}).get("backbone", "unnamed backbone")).partition(".")[0]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, allow_nan=False) + "\n"

    @staticmethod
    def read(folder: Path) -> "Manifest":
        path = folder / MANIFEST
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise ModelError(
                    f"{folder}: has model format {version}, and this edge-infer reads up to {FORMAT_VERSION}; "
                    "upgrade edge-infer"
                )
            parts = {
                "preprocessing": Preprocessing(**fields["preprocessing"]),
                "scorer": Scorer(**fields["scorer"]),
            }
            manifest = Manifest(**fields | parts)
            manifest._check(folder)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path}: is damaged ({error!r}); copy or export the model again") from error
        return manifest

    def _check(self, folder: Path) -> None:
        for what, found, known in (
            ("task", self.task, "views"),
            ("preprocessing", self.preprocessing.method, preprocess.METHOD),
            ("scorer", self.scorer.name, "mahalanobis"),
        ):
            if found != known:
                raise ModelError(f"{folder}: needs the {what} {found!r}; upgrade edge-infer")
        if not all(0 < value < math.inf for value in (self.scorer.threshold, self.scorer.temperature)):
            raise ValueError("the threshold and the temperature must be positive numbers")
        if not isinstance(self.classes, list) or not all(isinstance(name, str) for name in self.classes):
            raise ValueError("the classes must be a list of names")
        if not self.probe_scores or not all(math.isfinite(score) for score in self.probe_scores):
            raise ValueError("the probe scores must be numbers")
