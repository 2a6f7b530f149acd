"""Simulated views in the form that training reads files in. A heart is a patient, and each view a clip of it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge_infer.data import UNKNOWN
from edge_infer.data.samples import Sample
from edge_infer.sources import Frame
from edge_infer.training.views.simulation.hearts import Heart
from edge_infer.training.views.simulation.simulator import draw_view
from edge_infer.training.views.simulation.views import VIEWS

LABELS = (*VIEWS, UNKNOWN)
_UNKNOWN_WEIGHT = 1.8


@dataclass(frozen=True, eq=False)
class SimulatedSample(Sample):
    """Every index gives another picture, and the same one each time. `usable` holds those for fitting and checking."""

    simulated = True

    heart: Heart = field(kw_only=True)
    view: str = field(kw_only=True)  # what is drawn, which stays if the label becomes "unknown"

    @property
    def weight(self) -> float:
        return VIEWS[self.view].weight if self.view in VIEWS else _UNKNOWN_WEIGHT

    def read(self, indices: Iterable[int]) -> Iterator[Frame]:
        for index in sorted(set(indices)):
            rng = np.random.default_rng([int(self.digest, 16), index])
            yield Frame(draw_view(self.heart, self.view, rng), index, 0.0)


def simulated_samples(hearts: list[Heart]) -> list[SimulatedSample]:
    """Patients are numbered down from -2, so that none shares a number with a real one."""
    samples = []
    for number, heart in enumerate(sorted(hearts, key=lambda heart: heart.digest)):
        for label in LABELS:
            digest = hashlib.sha256(f"{heart.digest} {label}".encode()).hexdigest()[:32]
            where = Path(heart.name, label)
            sample = SimulatedSample(where, label, None, digest, np.arange(256), -2 - number, heart=heart, view=label)
            samples.append(sample)
    return samples
