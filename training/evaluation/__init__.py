"""Measures a model or a checkpoint on labelled files."""

from edge_infer.training.evaluation.dispatch import evaluate
from edge_infer.training.evaluation.views import evaluate_views

__all__ = ["evaluate", "evaluate_views"]
