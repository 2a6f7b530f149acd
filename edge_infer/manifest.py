"""manifest.json: what a model is, and how it was made. docs/model-folder.md describes each field."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer import preprocess
from edge_infer.errors import ModelError, UsageError
from edge_infer.scorers.mahalanobis import VARIANTS
from edge_infer.xray import preprocess as film_preprocess

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
_PREPROCESSING = {"views": preprocess.METHOD, "xray": film_preprocess.METHOD}  # by task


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
    thresholds: dict[str, float] = field(default_factory=dict)  # of the views that have their own
    floor: float = 0.0  # where scores are measured from. Relative scores reach below 0.
    least_odds: float = 2.0  # a frame is unsure unless its nearest view is this many times as likely as the next
    borderline: float = 2.0  # steadying carries an odd frame up to this many times the threshold

    def threshold_of(self, view: str) -> float:
        return self.thresholds.get(view, self.threshold)

    def times(self, factor: float, score: float) -> float:
        """The score that lies `factor` times as far from the floor."""
        return self.floor + factor * (score - self.floor)


@dataclass(frozen=True)
class Vote:
    squared: bool  # the distance to a prototype
    rule: str

    def __post_init__(self) -> None:
        if self.rule not in ("soft", "hard"):
            raise UsageError(f"the vote is {self.rule!r}; expected soft or hard")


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
    vote: Vote | None = None  # of a chest model
    probe_votes: list[list[float]] | None = None  # the soft vote on each probe, once it has classes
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
                "vote": Vote(**fields["vote"]) if fields["task"] == "xray" else None,
            }
            manifest = Manifest(**fields | parts)
            manifest._check(folder)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path}: is damaged ({error!r}); copy or export the model again") from error
        return manifest

    def _check(self, folder: Path) -> None:
        for what, found, known in (
            ("task", self.task, _PREPROCESSING),
            ("preprocessing", self.preprocessing.method, [_PREPROCESSING.get(self.task)]),
            ("scorer", self.scorer.name, VARIANTS),
        ):
            if found not in known:
                raise ModelError(f"{folder}: needs the {what} {found!r}; upgrade edge-infer, or train again")
        scorer = self.scorer
        heights = [value - scorer.floor for value in (scorer.threshold, *dict(scorer.thresholds).values())]
        if not all(0 < value < math.inf for value in (*heights, scorer.temperature)):
            raise ValueError("the temperature, and each threshold less the floor, must be positive numbers")
        if not all(1 <= value < math.inf for value in (scorer.least_odds, scorer.borderline)):
            raise ValueError("the least odds and the borderline must be numbers from 1 up")
        if not isinstance(self.classes, list) or not all(isinstance(name, str) for name in self.classes):
            raise ValueError("the classes must be a list of names")
        if not self.probe_scores or not all(math.isfinite(score) for score in self.probe_scores):
            raise ValueError("the probe scores must be numbers")
        if (
            self.vote
            and self.classes
            and np.shape(np.array(self.probe_votes, float)) != (len(self.probe_scores), len(self.classes))
        ):
            raise ValueError("there must be a vote for each probe and class")
