"""Measures what a lower precision costs, and refuses a model that lost too much."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_infer.arrays import Floats, Integers
from edge_infer.errors import ModelError, UsageError
from edge_infer.export.precision import check_precision
from edge_infer.fitting.ranking import auroc
from edge_infer.fitting.threshold import patients_needed

MOST_CHANGED = 0.05  # of the decisions


@dataclass(frozen=True)
class Scored:
    """One model's scores and nearest classes on held-out cases, and its own threshold."""

    known: Floats  # (N,)
    known_classes: Integers
    targets: Integers
    unknown: Floats  # (M,)
    unknown_classes: Integers
    threshold: float

    @staticmethod
    def of_distances(known: Floats, targets: Integers, unknown: Floats, threshold: float) -> "Scored":
        return Scored(known.min(1), known.argmin(1), targets, unknown.min(1), unknown.argmin(1), threshold)

    def accuracy(self) -> float:
        return float((self.known_classes == self.targets).mean())

    def auroc(self) -> float:
        scores = np.r_[self.known, self.unknown]
        return auroc(np.arange(len(scores)) >= len(self.known), scores, np.ones(len(scores)))

    def decisions(self) -> Integers:
        accepted = np.r_[self.known, self.unknown] <= self.threshold
        return np.where(accepted, np.r_[self.known_classes, self.unknown_classes], -1)


def check_settings(false_rejection_rate: float, precision: str, margin: float) -> None:
    patients_needed(false_rejection_rate)
    check_precision(precision)
    if not 0 <= margin <= 1:
        raise UsageError(f"the margin is {margin}; expected a share between 0 and 1, such as 0.01")


def check_margin(exact: Scored, lowered: Scored, precision: str, margin: float) -> dict[str, Any]:
    """Both models' figures. Raises ModelError if accuracy or AUROC fell by more than `margin`."""
    changed = exact.decisions() != lowered.decisions()
    figures = {
        "accuracy": (exact.accuracy(), lowered.accuracy()),
        "AUROC": (exact.auroc(), lowered.auroc()),
    }
    faults = [
        f"{name} fell from {before:.3f} to {after:.3f}, where {margin:g} is allowed"
        for name, (before, after) in figures.items()
        if not before - after <= margin
    ]
    if changed.mean() > (limit := max(MOST_CHANGED, margin)):
        faults.append(f"{changed.sum()} of {len(changed)} decisions changed, where {limit:.0%} is allowed")
    if faults:
        safer = "fp16" if precision == "int8" else "fp32"
        raise ModelError(
            f"{precision} rounds this backbone too coarsely: {'; '.join(faults)}. Nothing was written; "
            f"use --precision {safer}, or accept the loss with a larger --margin"
        )
    return {
        **{name.lower(): {"fp32": before, precision: after} for name, (before, after) in figures.items()},
        "frames": len(changed),
        "decisions_changed": int(changed.sum()),
        "margin": margin,
    }
