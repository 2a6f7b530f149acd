"""Holds the probe as a sonographer would: near a view's plane, and never quite on it."""

import numpy as np
from numpy.random import Generator

from edge_infer.errors import UsageError
from edge_infer.training.views.simulation.geometry import ACROSS, ANGLE, DOWN, RANGE, Slice, perpendicular, turned, unit
from edge_infer.training.views.simulation.hearts import Heart
from edge_infer.training.views.simulation.views import Pose, View

_MOST_TRIES = 300
_SHOWN_MM2 = 130
_HIDDEN_MM2 = 70
_SKIP = 4  # pixels between those that are checked
_IN_SECTOR = ((np.abs(ANGLE) < 0.7) & (RANGE < 1))[::_SKIP, ::_SKIP]


def find_view(heart: Heart, view: View, rng: Generator) -> tuple[Pose, Slice]:
    for _ in range(_MOST_TRIES):
        pose = view.pose(heart, rng)
        plane = _hold(heart, pose, rng)
        if _is_in_view(heart, plane, view):
            return pose, plane
    raise UsageError(f"the heart {heart.name} has no plane for {view.pose.__name__}; check its labels, or remove it")


def _hold(heart: Heart, pose: Pose, rng: Generator) -> Slice:
    down = unit(pose.down)
    right = perpendicular(unit(pose.right) + rng.normal(0, 0.06, 3), down)
    target = pose.target + rng.normal(0, 1.5, 3)

    back_mm = np.arange(150.0)
    beam = heart.labels_at(list(target[:, None] - back_mm * down[:, None]))
    target_mm = float(back_mm[beam > 0].max(initial=0)) + pose.standoff_mm
    probe = target - target_mm * down

    rocked = turned(down, right, rng.normal(0, 4.5))
    depth_mm = target_mm + pose.beyond_mm
    return Slice(probe, rocked, perpendicular(right, rocked), depth_mm, ACROSS * depth_mm, DOWN * depth_mm)


def _is_in_view(heart: Heart, plane: Slice, view: View) -> bool:
    x, y = (part[::_SKIP, ::_SKIP][_IN_SECTOR] for part in (plane.x, plane.y))
    points = plane.probe[:, None] + plane.right[:, None] * x + plane.down[:, None] * y
    areas_mm2 = np.bincount(heart.labels_at(list(points)), minlength=256) * (_SKIP * plane.pixel_mm) ** 2
    shown = all(areas_mm2[part] > _SHOWN_MM2 for part in view.shows)
    return shown and all(areas_mm2[part] < _HIDDEN_MM2 for part in view.hides)
