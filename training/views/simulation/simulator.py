"""Draws one picture of a view."""

from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.data import UNKNOWN
from edge_infer.training.views.simulation.anatomy import fill_slice
from edge_infer.training.views.simulation.hearts import Heart
from edge_infer.training.views.simulation.organs import scan_other_organ
from edge_infer.training.views.simulation.patient import deform, draw_patient
from edge_infer.training.views.simulation.probe import find_view
from edge_infer.training.views.simulation.traces import trace_display
from edge_infer.training.views.simulation.ultrasound import scan
from edge_infer.training.views.simulation.views import OTHER_SLICES, VIEWS, View

# Shares of the unknowns. The rest are slices of the heart that are no view.
_OTHER_ORGAN_SHARE, _TRACE_SHARE = 0.6, 0.24
_CURVED_PROBE_SHARE = 0.3  # of the views from below the ribs


def draw_view(heart: Heart, label: str, rng: Generator) -> Picture:
    """A grey picture (H, W) that shows the view `label`, or no view if it is "unknown"."""
    if label != UNKNOWN:
        return _scan_heart(heart, VIEWS[label], rng)
    kind = rng.random()
    if kind < _OTHER_ORGAN_SHARE:
        return scan_other_organ(rng)
    if kind < _OTHER_ORGAN_SHARE + _TRACE_SHARE:
        return trace_display(_scan_heart(heart, list(VIEWS.values())[rng.integers(len(VIEWS))], rng), rng)
    return _scan_heart(heart, OTHER_SLICES[rng.integers(len(OTHER_SLICES))], rng)


def _scan_heart(heart: Heart, view: View, rng: Generator) -> Picture:
    pose, plane = find_view(heart, view, rng)
    patient = draw_patient(rng)
    tissue = fill_slice(deform(plane, heart, patient, rng), heart, patient, pose.through_liver, rng)
    curved = pose.through_liver and rng.random() < _CURVED_PROBE_SHARE
    return scan(tissue, rng, face=rng.uniform(0.1, 0.55) if curved else 0)
