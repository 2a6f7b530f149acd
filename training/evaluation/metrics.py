"""The figures of arXiv:2308.16483, and the rates at the model's own threshold. Known views are the positives."""

from typing import Any

import numpy as np

from edge_infer.arrays import Floats
from edge_infer.data.samples import Sample
from edge_infer.fitting.ranking import Ranking
from edge_infer.training.bootstrap import bootstrap, share
from edge_infer.training.evaluation.predictions import Predictions

_RANKED = ("auroc", "aupr_in", "aupr_out", "fpr_at_95_tpr", "precision_at_95_tpr", "f1_at_95_tpr")


class Metrics:
    """Every row counts once, and an interval resamples whole patients."""

    def __init__(self, samples: list[Sample], classes: list[str]) -> None:
        self._classes = classes
        self.targets = np.array([classes.index(s.label) if s.label in classes else -1 for s in samples])
        self._labels = np.array([sample.label for sample in samples])
        self._sources = np.array([sample.source or "unstated" for sample in samples])
        self._patients = np.array([sample.patient for sample in samples])

    def overall(self, rows: Predictions) -> dict[str, Any]:
        targets = self.targets[rows.files]
        known, right = targets >= 0, rows.nearest == targets
        inside, outside = Ranking(known, -rows.scores), Ranking(~known, rows.scores)

        def measure(weights: Floats) -> dict[str, float]:
            ranked: tuple[float, ...] = (np.nan,) * len(_RANKED)
            if weights @ known and weights @ ~known:
                areas = inside.auroc(weights), inside.average_precision(weights), outside.average_precision(weights)
                ranked = (*areas, *inside.at_recall(0.95, weights))
            return {
                "accuracy": share(right, known, weights),
                "accepted_right": share(rows.accepted & right, known, weights),
                "accepted_wrong": share(rows.accepted & ~right, known, weights),
                "unknown_accepted": share(rows.accepted, ~known, weights),
                **dict(zip(_RANKED, ranked, strict=True)),
            }

        return {"count": len(known), "known": int(known.sum())} | bootstrap(measure, self._patients[rows.files])

    def in_full(self, rows: Predictions) -> dict[str, Any]:
        labels, sources = self._labels[rows.files], self._sources[rows.files]
        views = sorted(np.unique(labels).tolist(), key=lambda label: (label not in self._classes, label))
        decided = np.where(rows.accepted, rows.nearest, len(self._classes))
        counts = {v: np.bincount(decided[labels == v], minlength=len(self._classes) + 1).tolist() for v in views}
        return self.overall(rows) | {
            "confusion": {"decisions": [*self._classes, "rejected"], "counts": counts},
            "by_view": {view: self._of_view(rows.rows(labels == view)) for view in views},
            "by_source": {str(name): self.overall(rows.rows(sources == name)) for name in np.unique(sources)},
        }

    def _of_view(self, rows: Predictions) -> dict[str, Any]:
        targets = self.targets[rows.files]
        right = rows.nearest == targets
        known = targets >= 0
        every = np.ones(len(targets), bool)
        figures = bootstrap(
            lambda weights: {
                "accepted": share(rows.accepted, every, weights),
                "accuracy": share(right, known, weights),
            },
            self._patients[rows.files],
        )
        return {"count": len(targets), "known": bool(known[0])} | figures
