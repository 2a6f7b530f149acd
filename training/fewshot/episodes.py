"""Draws N-way K-shot episodes in which no patient is in both the support set and the queries."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Integers
from edge_infer.data.samples import Sample
from edge_infer.errors import UsageError

_ATTEMPTS = 200


class Episodes:
    """An episode is (ways, shots + queries) positions in `samples`, with a class's support first in its row.

    All its films are of different patients, so a patient with many films is drawn no more often than another.
    """

    def __init__(self, samples: list[Sample], ways: int, shots: int, queries: int, role: str) -> None:
        self._ways, self._per_class, self._role = ways, shots + queries, role
        films: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, sample in enumerate(samples):
            films[sample.label][sample.patient].append(at)
        self.classes = sorted(label for label, patients in films.items() if len(patients) >= self._per_class)
        self.too_small = sorted(films.keys() - self.classes)
        self._films = [list(films[label].items()) for label in self.classes]
        if len(self.classes) < ways:
            counts = ", ".join(f"{label} has {len(patients)}" for label, patients in sorted(films.items())) or "none"
            raise UsageError(
                f"{role} episodes need {ways} classes with {self._per_class} patients each, and {counts}; "
                "add films, or lower --ways, --shots or --queries"
            )

    def draw(self, rng: Generator) -> Integers:
        for _ in range(_ATTEMPTS):
            taken, rows = set[int](), []
            for chosen in rng.choice(len(self.classes), self._ways, replace=False):
                patients = self._films[chosen]
                # Enough to fill the row, even if every patient that is taken already is among them.
                drawn = rng.choice(len(patients), min(len(patients), self._per_class + len(taken)), replace=False)
                free = [patients[at] for at in drawn if patients[at][0] not in taken][: self._per_class]
                taken.update(patient for patient, _ in free)
                rows.append([films[rng.integers(len(films))] for _, films in free])
            if all(len(row) == self._per_class for row in rows):
                return np.array(rows)
        raise UsageError(f"the {self._role} classes share too many patients to keep them apart in an episode")

    def fixed(self, count: int) -> Iterator[Integers]:
        """The same episodes on every call, for every model."""
        rng = np.random.default_rng(0)
        return (self.draw(rng) for _ in range(count))
