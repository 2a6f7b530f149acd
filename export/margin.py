"""Measures what a lower precision costs, and refuses a model that lost too much."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_infer.arrays import Floats, Integers
from edge_infer.errors import ModelError
from edge_infer.fitting.ranking import auroc
from edge_infer.scorers import REJECTED, DecisionRule

MOST_CHANGED = 0.05  # of the decisions


@dataclass(frozen=True)
class Scored:
    """What one model makes of held-out cases, and of pictures that it should reject."""

    known: Floats  # (N, C) distances
    predicted: Integers  # (N,)
    targets: Integers  # (N,)
    unknown: Floats  # (M, C) distances
    rule: DecisionRule

    def accuracy(self) -> float:
        return float((self.predicted == self.targets).mean())

    def auroc(self) -> float:
        scores = np.r_[self.known, self.unknown].min(axis=1)
        return auroc(np.arange(len(scores)) >= len(self.known), scores, np.ones(len(scores)))

    def decisions(self) -> Integers:
        known = np.where(self.rule.decide(self.known) == REJECTED, REJECTED, self.predicted)
        return np.concatenate([known, self.rule.decide(self.unknown)])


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
