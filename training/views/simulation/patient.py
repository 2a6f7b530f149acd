"""Gives a healthy heart at end diastole a disease and a moment in its cycle."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.training.views.simulation.geometry import COLUMNS, ROWS, Slice, between, resized
from edge_infer.training.views.simulation.hearts import Heart, Part

_COARSE = (COLUMNS // 8, ROWS // 8)  # deformations are smooth, so they are worked out on fewer pixels


@dataclass(frozen=True)
class Patient:
    """Sizes are the natural logarithm of how much wider a chamber is than in the heart's file."""

    lv_size: float
    rv_size: float
    la_size: float
    ra_size: float
    thickening_mm: float  # of the left ventricle's wall, by disease and by contraction
    descent_mm: float  # of the valves towards the apex
    effusion_mm: float
    inflow_opening: float  # of the mitral and tricuspid valves, from 0 to 1
    outflow_opening: float


def draw_patient(rng: Generator) -> Patient:
    dilated, thick_walled, large_atria, large_right_heart, effusion = rng.random(5) < (0.2, 0.2, 0.25, 0.12, 0.15)
    ejecting = rng.random() < 0.42
    strength = rng.uniform(0.15, 0.6) if dilated else rng.uniform(0.6, 1.1)
    contraction = strength * (rng.random() if ejecting else rng.random() ** 2)
    return Patient(
        lv_size=rng.normal(0.12, 0.09) + dilated * rng.uniform(0.1, 0.35) - 0.12 * contraction,
        rv_size=rng.normal(-0.15, 0.2) + large_right_heart * rng.uniform(0.2, 0.5) - 0.2 * contraction,
        la_size=rng.normal(-0.2, 0.17) + large_atria * rng.uniform(0.2, 0.55) + 0.15 * contraction,
        ra_size=rng.normal(-0.17, 0.18) + (large_atria or large_right_heart) * rng.uniform(0.1, 0.4),
        thickening_mm=rng.uniform(-3, 1.5) + thick_walled * rng.uniform(3, 8) + 5 * contraction,
        descent_mm=13 * contraction,
        effusion_mm=effusion * rng.uniform(4, 30),
        inflow_opening=0.0 if ejecting or rng.random() < 0.25 else rng.uniform(0.2, 1),
        outflow_opening=rng.uniform(0.4, 1) if ejecting and rng.random() < 0.8 else 0.0,
    )


def deform(plane: Slice, heart: Heart, patient: Patient, rng: Generator) -> Slice:
    """The slice, bent so that the heart in it takes the patient's shape. It stays in its plane, and so in its view."""
    coarse = replace(plane, x=resized(plane.x, _COARSE), y=resized(plane.y, _COARSE))
    shift = np.zeros((2, *coarse.x.shape), np.float32)
    chambers = (
        (heart.on_axis(0.45), patient.lv_size, 42),
        (between(heart.centres[Part.RV], heart.tricuspid.centre, 0.2), patient.rv_size, 30),
        (heart.centres[Part.LA], patient.la_size, 28),
        (heart.centres[Part.RA], patient.ra_size, 28),
        (heart.centres[Part.AORTA], rng.normal(-0.08, 0.15), 20),
    )
    for centre, size, reach_mm in chambers:
        x, y, z = plane.locate(centre)
        offset = np.stack([coarse.x - x, coarse.y - y])
        nearness = np.exp(-(np.square(offset).sum(axis=0) + z**2) / (2 * reach_mm**2))
        shift += offset * np.expm1(-size * nearness)

    # The apex and the atria's roof stay still while the valves move.
    above_valves_mm = coarse.height(heart.mitral.centre, heart.to_base)
    descent_mm = np.interp(above_valves_mm, (-90, -10, 55), (0, patient.descent_mm, 0))
    shift += (plane.axes[:2] @ heart.to_base)[:, None, None] * descent_mm

    for axis in shift:  # no two hearts have one shape
        cells = rng.normal(0, rng.uniform(1, 3), (5, 7))
        axis += resized(cells, _COARSE, cv2.INTER_CUBIC)
    right, down = (resized(axis, (COLUMNS, ROWS)) for axis in shift)
    return replace(plane, x=(plane.x + right) * rng.uniform(0.88, 1.1), y=plane.y + down)
