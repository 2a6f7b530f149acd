"""Measures a view model or checkpoint on labelled files. A label that it does not know is an unknown view."""

from edge_infer.training.evaluation.views import Evaluation, evaluate_views

__all__ = ["Evaluation", "evaluate_views"]
