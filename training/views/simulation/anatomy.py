"""Fills a slice with tissue: the heart from its file, and what lies in and around it by rule."""

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Flags, Floats, Picture
from edge_infer.training.views.simulation.geometry import (
    RANGE,
    Slice,
    between,
    distance_px,
    noise,
    perpendicular,
    turned,
    unit,
)
from edge_infer.training.views.simulation.hearts import Heart, Part
from edge_infer.training.views.simulation.patient import Patient
from edge_infer.training.views.simulation.tissue import Tissue, facing
from edge_infer.training.views.simulation.valves import leaflets


def fill_slice(plane: Slice, heart: Heart, patient: Patient, through_liver: bool, rng: Generator) -> Tissue:
    labels = heart.labels_at([plane.height(np.zeros(3), axis) for axis in np.eye(3)])
    labels = cv2.medianBlur(labels, 3)
    ventricles = (labels == Part.LV_WALL) | (labels == Part.RV_WALL) | (labels == Part.LV) | (labels == Part.RV)
    aorta = _aorta(plane, heart, rng) & (labels == 0)
    vessels = (aorta | _other_vessels(plane, heart, rng)) & ~ventricles
    if patient.thickening_mm < 0:
        inner_wall = distance_px(labels == Part.LV) * plane.pixel_mm < -patient.thickening_mm
        labels[inner_wall & (labels == Part.LV_WALL)] = Part.LV
    chambers = (labels >= Part.LV) | ((labels >= Part.MITRAL_VALVE) & (labels <= Part.INFERIOR_CAVA))
    blood = (chambers & ~_muscle_in_cavities(plane, heart, labels, patient, rng)) | vessels

    # The pericardium bridges the grooves between the chambers.
    sac = (cv2.blur((labels > 0).astype(np.float32), (11, 11)) > 0.42) | (labels > 0)
    outside_mm = distance_px(sac) * plane.pixel_mm
    near_ventricles = np.clip(1.2 - distance_px(ventricles) * plane.pixel_mm / 45, 0, 1)
    fluid_mm = patient.effusion_mm * near_ventricles * (1 + 0.4 * noise(3, 4, rng))
    outside_mm -= np.maximum(fluid_mm, 0)

    tissue = _surroundings(plane, heart, outside_mm, through_liver, rng)
    tissue.paint(~sac & (outside_mm < rng.uniform(0, 9) * near_ventricles), _fat_db(plane, heart, rng))
    tissue.paint(~sac & (outside_mm < 0), rng.uniform(-48, -32), absorption=0)
    # Fat, and the walls of atria and arteries, which drop out where they lie along the beam.
    slant_db = rng.uniform(2, 13) * (facing(blood, 3) - 1)
    tissue.paint(sac, rng.uniform(-12, -2) + slant_db + 3.5 * noise(10, 12, rng))
    muscle_db = rng.uniform(-23, -10) + rng.uniform(1.5, 4) * noise(9, 12, rng)
    muscle_db -= rng.uniform(0, 12) * (labels == Part.RV_WALL)
    # Muscle whose fibres run along the beam echoes least.
    tissue.paint(ventricles, muscle_db + rng.uniform(0, 7) * (facing(labels == Part.LV, 5) - 0.5))
    # A beam has thickness, so a narrow vessel or chamber fills with echoes from the walls beside the slice.
    blood_db = np.full(256, rng.uniform(-55, -34))
    filled_db = {Part.AORTA: -17, Part.PULMONARY_ARTERY: -14, Part.LA: -28, Part.RA: -27}
    for part, highest_db in (filled_db | {0: -30 if through_liver else -16}).items():
        blood_db[part] += (highest_db - blood_db[part]) * rng.random() ** 1.2
    tissue.paint(blood, blood_db[np.where(aorta, Part.AORTA, labels)] + 3 * noise(12, 10, rng), absorption=0)

    behind = np.clip((plane.y - plane.locate(heart.on_axis(0.6))[1]) / 25, -1, 1)
    pericardium_db = rng.uniform(-8, 5) + rng.uniform(2, 6) * behind + 14 * (near_ventricles - 1)
    tissue.add_interface(outside_mm < 1.5, pericardium_db, rng, thickness_px=int(rng.integers(1, 4)), where=~vessels)
    tissue.add_interface(blood, rng.uniform(-18, -3), rng)
    tissue.add_membrane(leaflets(plane, heart, patient, rng) & blood, rng.uniform(-17, -2), rng)
    tissue.add_membrane(_chordae(plane, heart, rng) & blood, rng.uniform(-32, -12), rng)
    return tissue


def _fat_db(plane: Slice, heart: Heart, rng: Generator) -> Floats:
    """The fat on the pericardium is brightest behind the left ventricle."""
    backwards = np.clip(plane.height(heart.cavity_centre, -heart.outflow / 30), -1, 1)
    return np.asarray(rng.uniform(-14, -2) + rng.uniform(0, 6) * backwards + 3 * noise(8, 10, rng))


def _muscle_in_cavities(plane: Slice, heart: Heart, labels: Picture, patient: Patient, rng: Generator) -> Flags:
    """Thickened walls, trabeculae, papillary muscles and the moderator band."""
    below_valves = np.clip(plane.height(heart.mitral.centre, -heart.to_base / 90), 0, 1)
    ridges = noise(24, 34, rng) * (0.4 + below_valves)
    from_lv_wall_mm = distance_px(labels == Part.LV_WALL) * plane.pixel_mm
    left = (
        from_lv_wall_mm < patient.thickening_mm * np.minimum(0.3 + 5 * below_valves, 1) + rng.uniform(0.3, 2) * ridges
    )
    inwards_mm = max(heart.cavity_radius_mm - patient.thickening_mm, 8)
    for side in (1, -1):
        outwards = turned(-heart.outflow, heart.lateral, side * rng.normal(55, 10))
        root = heart.cavity_centre - 20 * heart.to_base + 0.9 * inwards_mm * outwards
        tip = heart.cavity_centre + rng.uniform(3, 16) * heart.to_base + rng.uniform(0.65, 1) * inwards_mm * outwards
        muscle = plane.tube([root, tip], rng.uniform(3.5, 7))
        left |= muscle & (ridges > -0.9)

    from_rv_wall_mm = distance_px(labels == Part.RV_WALL) * plane.pixel_mm
    right = from_rv_wall_mm < rng.uniform(0, 3) + rng.uniform(0, 9) * below_valves**2 + rng.uniform(1, 4) * ridges
    right |= from_lv_wall_mm < rng.uniform(0, 2.5) + ridges
    septum = heart.on_axis(rng.uniform(0.5, 0.7))
    right |= plane.tube([septum, septum - 70 * heart.lateral + rng.normal(0, 12, 3)], rng.uniform(1.5, 4))
    return np.asarray((left & (labels == Part.LV)) | (right & (labels == Part.RV)))


def _chordae(plane: Slice, heart: Heart, rng: Generator) -> Flags:
    outwards = turned(-heart.outflow, heart.lateral, rng.uniform(-70, 70))
    return plane.tube([heart.on_axis(0.12) + 5 * outwards, heart.on_axis(0.42) + 14 * outwards], 1.2)


def _aorta(plane: Slice, heart: Heart, rng: Generator) -> Flags:
    """From where the heart's file ends, over the arch, with the arteries to the head and arms."""
    backwards = unit(heart.arch[-1] - heart.arch[0])
    found = plane.tube([heart.centres[Part.AORTA], *heart.arch], rng.uniform(9.5, 14.5))
    for start in heart.arch[2:5]:
        end = start + rng.uniform(20, 60) * unit(heart.to_head + rng.uniform(0.2, 1) * backwards)
        found |= plane.tube([start, end], rng.uniform(2.5, 5.5))
    return found


def _other_vessels(plane: Slice, heart: Heart, rng: Generator) -> Flags:
    """The descending aorta, the pulmonary artery and veins, and the great veins."""
    head, front, arch = heart.to_head, heart.to_front, heart.arch
    backwards = unit(arch[-1] - arch[0])
    # Lung often hides the descending aorta.
    found = plane.tube([arch[-1], arch[-1] - rng.choice([30, 220]) * head + rng.normal(0, 8, 3)], rng.uniform(7, 12))

    under_arch = between(arch[0], arch[-1], 0.45) + rng.uniform(0, 12) * head
    sideways = np.cross(head, backwards)
    sideways *= np.sign(sideways @ (heart.centres[Part.PULMONARY_ARTERY] - under_arch))
    trunk = [heart.centres[Part.PULMONARY_ARTERY], under_arch + 25 * sideways, under_arch - 50 * sideways]
    found |= plane.tube(trunk, rng.uniform(4, 10))

    for mouth in heart.pulmonary_veins:
        found |= plane.tube([mouth, mouth + rng.uniform(5, 30) * unit(mouth - heart.centres[Part.LA])], 5)
    superior = heart.centres[Part.SUPERIOR_CAVA]
    found |= plane.tube([superior, superior + 50 * head], 8)

    bend = heart.cava - 55 * head + rng.uniform(-9, 3) * front
    cava = [heart.cava + 12 * head, heart.cava, bend, bend - 110 * head + rng.uniform(-15, 25) * front]
    found |= plane.tube(cava, rng.uniform(3.5, 14))
    junction = heart.cava - rng.uniform(8, 25) * head
    for _ in range(3):  # the hepatic veins
        course = turned(front, -head, rng.uniform(15, 60)) + rng.normal(0, 0.15, 3)
        found |= plane.tube([junction, junction + rng.uniform(25, 65) * course], rng.uniform(2, 5))
    return found


def _surroundings(plane: Slice, heart: Heart, outside_mm: Floats, through_liver: bool, rng: Generator) -> Tissue:
    """Fat and connective tissue, then the liver, the lungs and the chest wall."""
    fading_db = rng.uniform(3, 24) * np.minimum(outside_mm / rng.uniform(12, 55), 1)
    patches_db = rng.uniform(2, 6) * noise(9, 10, rng) + rng.uniform(1, 5) * noise(rng.uniform(20, 45), 16, rng)
    tissue = Tissue(rng.uniform(-14, -1) - fading_db + patches_db, plane.depth_mm)

    ragged_mm = 6 * noise(4, 5, rng)
    to_liver = unit(-heart.to_head - 0.5 * perpendicular(plane.down, heart.to_head) * through_liver)
    in_liver = plane.height(heart.cava, -heart.to_head) + ragged_mm > rng.uniform(-15, 0)
    if through_liver:
        in_liver |= plane.height(heart.tricuspid.centre, unit(to_liver - plane.down)) + ragged_mm > rng.uniform(10, 30)
        in_liver &= plane.height(heart.cava, heart.to_front) > -rng.uniform(5, 40)
    liver = in_liver & (outside_mm > rng.uniform(2, 6))
    if through_liver or rng.random() < 0.4:
        tissue.paint_organ(liver, rng.uniform(-21, -8) - 5 * (not through_liver), rng)

    if not through_liver and rng.random() < 0.6:
        to_lung = unit(heart.lateral + heart.anterior + rng.normal(0, 0.6, 3))
        beside = plane.height(heart.on_axis(0.3), to_lung) + ragged_mm > rng.uniform(10, 40)
        lung = beside & ~liver & (outside_mm > rng.uniform(2, 12)) & (RANGE > 0.2)
        tissue.paint(lung, rng.uniform(-32, -14), absorption=rng.uniform(1, 5))

    skin = (RANGE * plane.depth_mm < rng.uniform(8, 28)) & (outside_mm > 0)
    tissue.paint(skin, rng.uniform(-18, -3) + rng.uniform(2, 6) * noise(70, 8, rng))
    return tissue
