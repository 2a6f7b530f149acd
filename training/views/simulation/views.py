"""Where the probe is held for each view. To add a view, write its pose and give it a line in `VIEWS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from edge_infer.training.views.simulation.geometry import Vector, between, perpendicular, turned, unit
from edge_infer.training.views.simulation.hearts import Heart, Part


@dataclass(frozen=True)
class Pose:
    target: Vector  # a point on the central beam
    down: Vector  # the way that the beam goes
    right: Vector  # the screen's right, which need not be square to the beam
    standoff_mm: float  # from the probe to the first of the heart, or to the target if that is nearer
    beyond_mm: float  # from the target to the bottom of the picture
    through_liver: bool = False


@dataclass(frozen=True)
class View:
    """A pose that misses a part in `shows`, or cuts one in `hides`, is drawn again. So the label is sure."""

    pose: Callable[[Heart, Generator], Pose]
    shows: tuple[Part, ...] = ()
    hides: tuple[Part, ...] = ()
    weight: float = 1.0  # how often training draws it. Views with close neighbours need more.


def _from_the_apex(heart: Heart, target: Vector, right: Vector, rng: Generator) -> Pose:
    # A probe that sits a rib too high foreshortens the ventricle.
    start = heart.apex + abs(rng.normal(0, 7)) * heart.anterior + rng.normal(0, 4, 3)
    beyond_mm = rng.uniform(12, 40) if rng.random() < 0.2 else rng.uniform(40, 85)
    return Pose(target, target - start, right, rng.uniform(3, 20), beyond_mm)


def apical_two_chamber(heart: Heart, rng: Generator) -> Pose:
    right = turned(heart.anterior, heart.outflow, rng.uniform(-22, 22))
    return _from_the_apex(heart, heart.mitral.centre, right, rng)


def apical_three_chamber(heart: Heart, rng: Generator) -> Pose:
    target = between(heart.mitral.centre, heart.aortic.centre, rng.uniform(-0.25, 0.5))
    return _from_the_apex(heart, target, turned(heart.outflow, heart.anterior, rng.uniform(-22, 24)), rng)


def apical_four_chamber(heart: Heart, rng: Generator) -> Pose:
    target = between(heart.mitral.centre, heart.tricuspid.centre, rng.uniform(-0.25, 0.55))
    right = turned(heart.lateral, heart.anterior, rng.uniform(-18, 18))
    return _from_the_apex(heart, target + rng.uniform(-9, 7) * heart.anterior, right, rng)


def apical_five_chamber(heart: Heart, rng: Generator) -> Pose:
    target = between(heart.aortic.centre, heart.mitral.centre, rng.uniform(-0.1, 0.2))
    pose = _from_the_apex(heart, target, turned(heart.lateral, heart.anterior, rng.uniform(-15, 12)), rng)
    return replace(pose, beyond_mm=rng.uniform(40, 85))


def parasternal_long_axis(heart: Heart, rng: Generator) -> Pose:
    target = heart.on_axis(rng.uniform(-0.05, 0.33)) + 10 * heart.outflow
    facing = turned(-heart.outflow, heart.anterior, rng.uniform(-14, 14))
    down = turned(facing, heart.to_base, rng.uniform(-12, 50))
    return Pose(target, down, heart.to_base, rng.uniform(8, 36), rng.uniform(38, 100))


def parasternal_short_axis(heart: Heart, rng: Generator) -> Pose:
    target = heart.on_axis(rng.uniform(0.13, 0.78)) - rng.uniform(-4, 14) * heart.lateral
    facing = turned(-heart.outflow, -heart.anterior, rng.uniform(-15, 50))
    down = turned(facing, heart.to_base, rng.normal(0, 9))
    return Pose(target, down, heart.lateral + heart.anterior, rng.uniform(8, 35), rng.uniform(34, 90))


def parasternal_aortic_valve(heart: Heart, rng: Generator) -> Pose:
    aortic, tricuspid, pulmonary = heart.aortic, heart.tricuspid.centre, heart.pulmonary.centre
    through_valves = unit(np.cross(pulmonary - aortic.centre, tricuspid - aortic.centre))
    normal = unit(through_valves * np.sign(through_valves @ aortic.flow) + rng.uniform(0.2, 3) * aortic.flow)
    right = perpendicular(pulmonary - tricuspid, normal)
    down = np.cross(normal, right)
    down = turned(down * np.sign(down @ (heart.centres[Part.LA] - aortic.centre)), right, rng.uniform(-25, 15))
    target = aortic.centre + rng.uniform(1, 10) * aortic.flow
    return Pose(target, down, right, rng.uniform(8, 30), rng.uniform(45, 100))


def subcostal_four_chamber(heart: Heart, rng: Generator) -> Pose:
    target = between(heart.mitral.centre, heart.tricuspid.centre, 0.5) - rng.uniform(-5, 28) * heart.to_base
    facing = turned(heart.lateral, heart.anterior, rng.uniform(-12, 25))
    down = turned(facing, heart.to_base, rng.uniform(0, 55))
    return Pose(target, down, -heart.to_base, rng.uniform(22, 75), rng.uniform(55, 115), through_liver=True)


def inferior_vena_cava(heart: Heart, rng: Generator) -> Pose:
    target = heart.cava - rng.uniform(-15, 45) * heart.to_head
    facing = turned(-heart.to_front, heart.to_base, rng.uniform(-45, 12))
    down = turned(facing, heart.to_head, rng.uniform(-12, 48))
    return Pose(target, down, heart.to_head, rng.uniform(50, 120), rng.uniform(30, 90), through_liver=True)


def suprasternal(heart: Heart, rng: Generator) -> Pose:
    backwards = unit(heart.arch[-1] - heart.arch[0])
    target = heart.arch[3] + rng.uniform(-8, 12) * backwards
    down = turned(-heart.to_head, backwards, rng.uniform(-5, 35))
    return Pose(target, down, backwards, rng.uniform(25, 55), rng.uniform(45, 100))


VIEWS = {
    "A2C": View(apical_two_chamber, shows=(Part.LV,), hides=(Part.RV, Part.RA, Part.AORTA), weight=1.4),
    "A3C": View(apical_three_chamber, shows=(Part.LV, Part.AORTA), hides=(Part.RA,), weight=1.7),
    "A4C": View(apical_four_chamber, shows=(Part.LV, Part.RV), hides=(Part.AORTA,), weight=1.4),
    "A5C": View(apical_five_chamber, shows=(Part.LV, Part.RV, Part.RA, Part.AORTA)),
    "PLAX": View(parasternal_long_axis, shows=(Part.LV, Part.LA, Part.AORTA)),
    "PSAX": View(parasternal_short_axis, shows=(Part.LV,), hides=(Part.LA, Part.AORTA)),
    "PSAX_AV": View(parasternal_aortic_valve, shows=(Part.AORTA, Part.LA)),
    "SUBCOSTAL": View(subcostal_four_chamber, shows=(Part.LV, Part.RV, Part.RA), weight=0.8),
    "IVC": View(inferior_vena_cava, hides=(Part.LV,), weight=0.7),
    "SUPRASTERNAL": View(suprasternal, weight=0.5),
}


def _right_ventricular_inflow(heart: Heart, rng: Generator) -> Pose:
    down = turned(-heart.to_front, -heart.tricuspid.flow, rng.uniform(0, 35))
    return Pose(heart.tricuspid.centre, down, -heart.tricuspid.flow, rng.uniform(8, 30), rng.uniform(50, 90))


def _glancing(heart: Heart, rng: Generator) -> Pose:
    """Any plane through the edge of the heart, as while the probe hunts for a window."""
    target = heart.on_axis(0.2) + rng.uniform(35, 75) * unit(rng.normal(size=3))
    return Pose(target, rng.normal(size=3), rng.normal(size=3), rng.uniform(15, 70), rng.uniform(40, 90))


def _from_behind(heart: Heart, rng: Generator) -> Pose:
    """Atria first, as from the oesophagus or on a display that is upside down."""
    down = -heart.to_base + rng.normal(0, 0.2, 3)
    return Pose(heart.mitral.centre, down, rng.normal(size=3), rng.uniform(3, 25), rng.uniform(90, 125))


# Slices of the heart that are none of the views.
OTHER_SLICES = (
    View(_right_ventricular_inflow, shows=(Part.RV, Part.RA), hides=(Part.AORTA, Part.LA)),
    View(_glancing, hides=(Part.LV, Part.AORTA, Part.RA)),
    View(_from_behind, shows=(Part.LV,)),
)
