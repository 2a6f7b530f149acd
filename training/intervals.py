"""95% intervals from resampling patients, since one patient's films or frames are not independent."""

from collections.abc import Callable

import numpy as np

from edge_infer.arrays import Floats, Integers

_RESAMPLES = 500


def with_interval(measure: Callable[[Floats], float], patients: Integers) -> dict[str, float | None]:
    """`measure` takes a weight for each row, and may give NaN. A figure that cannot be had is None."""
    members = np.unique(patients, return_inverse=True)[1]
    count, rng = int(members.max()) + 1, np.random.default_rng(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = measure(np.ones(len(members)))
        draws = [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)]
        values = np.array([measure(draw[members].astype(float)) for draw in draws])
    if not np.isfinite(value):
        return dict.fromkeys(("value", "low", "high"))
    low, high = np.percentile(values[np.isfinite(values)], (2.5, 97.5)).tolist()
    return {"value": round(float(value), 4), "low": round(low, 4), "high": round(high, 4)}
