"""Measures what a lower precision costs, and refuses a model that lost too much."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_infer.arrays import Floats, Integers
from edge_infer.errors import ModelError

MOST_CHANGED = 0.05  # of the decisions


@dataclass(frozen=True)
class Scored:
    """One model's distances on held-out frames, and its own threshold."""

    known: Floats  # (N, C)
    unknown: Floats  # (M, C)
    threshold: float

    def accuracy(self, targets: Integers) -> float:
        return float((self.known.argmin(axis=1) == targets).mean())

    def auroc(self) -> float:
        """The chance that an unknown frame scores above a known one, with ties counted as half."""
        known, unknown = np.sort(self.known.min(axis=1)), self.unknown.min(axis=1)
        below = np.searchsorted(known, unknown, "left") + np.searchsorted(known, unknown, "right")
        return float(below.mean() / (2 * len(known)))

    def decisions(self) -> Integers:
        return decide(np.concatenate([self.known, self.unknown]), self.threshold)


def decide(distances: Floats, threshold: float) -> Integers:
    """Each row's class, or -1 for a rejection."""
    return np.where(distances.min(axis=1) <= threshold, distances.argmin(axis=1), -1)


def check_margin(exact: Scored, lowered: Scored, targets: Integers, precision: str, margin: float) -> dict[str, Any]:
    """Both models' figures. Raises ModelError if accuracy or AUROC fell by more than `margin`."""
    changed = exact.decisions() != lowered.decisions()
    figures = {
        "accuracy": (exact.accuracy(targets), lowered.accuracy(targets)),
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
