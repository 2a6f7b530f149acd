"""Simulated echo views, sliced from 3-D hearts. docs/simulation.md describes them."""

from edge_infer.training.views.simulation.table import simulate

__all__ = ["simulate"]
