"""95% intervals from resampling patients, since one patient's films or frames are not independent."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers

_RESAMPLES = 500

Key = TypeVar("Key")
Figure = dict[str, float | None]  # value, low and high. A figure that cannot be had holds None.


def bootstrap(measure: Callable[[Floats], dict[Key, float]], patients: Integers) -> dict[Key, Figure]:
    """`measure` takes a weight for each row, and gives named figures, which may be NaN."""
    members = np.unique(patients, return_inverse=True)[1]
    count, rng = int(members.max()) + 1, np.random.default_rng(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = measure(np.ones(len(members)))
        draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
        resampled = np.array([list(measure(draw[members].astype(float)).values()) for draw in draws])
    return {name: _figure(value, column) for (name, value), column in zip(values.items(), resampled.T, strict=True)}


def bootstrap_one(measure: Callable[[Floats], float], patients: Integers) -> Figure:
    return bootstrap(lambda weights: {"": measure(weights)}, patients)[""]


def share(chosen: Flags, among: Flags, weights: Floats) -> float:
    return float(weights @ (chosen & among) / (weights @ among))


def _figure(value: float, resampled: Floats) -> Figure:
    if not np.isfinite(value):
        return dict.fromkeys(("value", "low", "high"))
    low, high = np.percentile(resampled[np.isfinite(resampled)], (2.5, 97.5)).tolist()
    return {"value": round(float(value), 4), "low": round(low, 4), "high": round(high, 4)}
