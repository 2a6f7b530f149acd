"""What the X-ray classifier returns. docs/chest.md describes each field."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from edge_infer.arrays import Picture

Reason = Literal["not_a_chest_xray", "blank", "negative", "other_modality", "other_body_part", "not_frontal"]


@dataclass(frozen=True)
class XrayResult:
    """One film's result. A file that could not be read has only `source` and `error`."""

    source: str | None
    label: str | None = None  # None when rejected
    best_label: str | None = None
    accepted: bool = False
    reason: Reason | None = None  # why it was rejected
    probabilities: dict[str, float] = field(default_factory=dict)  # among the enrolled classes alone
    agreement: float = 0.0  # the share of subspaces that chose `best_label`
    score: float = math.inf  # a squared distance from chest X-rays: larger is more unusual
    error: str | None = None

    @property
    def word(self) -> str:
        """What to show: the class, or "rejected"."""
        return self.label or "rejected"


class FilmStep(NamedTuple):
    """A film's result, with the backbone's input."""

    result: XrayResult
    pixels: Picture
