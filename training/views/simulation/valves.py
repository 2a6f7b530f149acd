"""Leaflets, which the hearts' files lack. They are surfaces in space, so any plane cuts them rightly."""

import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Flags, Floats
from edge_infer.training.views.simulation.geometry import Slice, Vector, noise, outline, perpendicular
from edge_infer.training.views.simulation.hearts import Heart, Valve
from edge_infer.training.views.simulation.patient import Patient


def leaflets(plane: Slice, heart: Heart, patient: Patient, rng: Generator) -> Flags:
    found = np.zeros(plane.x.shape, bool)
    ripple = 0.07 * noise(14, 20, rng)
    valves = (
        (heart.mitral, heart.outflow, _funnel, patient.inflow_opening),
        (heart.tricuspid, -heart.lateral, _funnel, patient.inflow_opening),
        (heart.aortic, heart.to_front + rng.normal(0, 0.2, 3), _cusps, patient.outflow_opening),
        (heart.pulmonary, heart.to_front, _cusps, patient.outflow_opening),
    )
    for valve, front, shape, opening in valves:
        if abs(plane.locate(valve.centre)[2]) < 1.6 * valve.radius_mm:
            along, forwards, sideways = _around(plane, valve, front)
            found |= shape(along + ripple, forwards + ripple, sideways, opening, rng)
    return found


def _around(plane: Slice, valve: Valve, front: Vector) -> list[Floats]:
    """Each pixel's place along the flow, towards the front and to the side, in radii of the valve."""
    front = perpendicular(front, valve.flow)
    directions = (valve.flow, front, np.cross(valve.flow, front))
    return [plane.height(valve.centre, direction / valve.radius_mm) for direction in directions]


def _funnel(along: Floats, forwards: Floats, sideways: Floats, opening: float, rng: Generator) -> Flags:
    """Two leaflets that meet in a slit behind the middle, since the front one is longer."""
    length = rng.uniform(0.15, 0.55) + 0.95 * opening**0.5
    share = np.clip(along / length, 0, 1)
    closing = share ** rng.uniform(0.8, 1.6) * (1 - 0.85 * opening)
    width, breadth = 1.05 * (1 - closing) + 1e-3, 1.2 - 0.25 * share
    inside = ((forwards + 0.3 * closing) / width) ** 2 + (sideways / breadth) ** 2 < 1
    tips = length * (1 + 0.25 * opening * forwards)
    return np.asarray(outline(inside) & (along > 0) & (along < tips + 0.05))


def _cusps(along: Floats, forwards: Floats, sideways: Floats, opening: float, rng: Generator) -> Flags:
    """Three cups. From the front they close to a Y and open to a triangle."""
    towards_cusps = np.stack([forwards, 0.87 * sideways - 0.5 * forwards, -0.87 * sideways - 0.5 * forwards])
    orifice = np.maximum(1 - along * rng.uniform(2, 5), 0.7 * opening)
    first, second, third = towards_cusps
    cusp = 1 + (second > np.maximum(first, third)) + 2 * (third > np.maximum(first, second))
    regions = cusp * (towards_cusps.max(axis=0) > orifice)
    near = (along > 0) & (along < rng.uniform(0.7, 1.2)) & (forwards**2 + sideways**2 < 1.6)
    return np.asarray(outline(regions) & near)
