"""manifest.json: what a model is, and how it was made. docs/model-folder.md describes each field."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer.errors import ModelError, UsageError
from edge_infer.preprocess.echo import ECHO_METHOD
from edge_infer.scorers import DecisionRule

FORMAT_VERSION = 2
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Preprocessing:
    size_px: int
    method: str = ECHO_METHOD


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
    scorer: DecisionRule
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
                "scorer": DecisionRule(**fields["scorer"]),
                "vote": Vote(**fields["vote"]) if fields.get("vote") else None,
            }
            manifest = Manifest(**fields | parts)
            manifest._check()
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path}: is damaged ({error!r}); copy or export the model again") from error
        return manifest

    def _check(self) -> None:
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
        votes_shape = (len(self.probe_scores), len(self.classes))
        if self.vote and self.classes and np.array(self.probe_votes, float).shape != votes_shape:
            raise ValueError("there must be a vote for each probe and class")
