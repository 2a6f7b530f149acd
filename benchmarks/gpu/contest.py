"""Times ours against its peers. Ours is recorded first, and again beside each peer as soon as that one is ready."""

import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.gpu.cases import DEADLINE_VARIABLE
from benchmarks.gpu.turns import alone_on_the_gpu, alone_on_the_machine, preparing
from edge_infer.errors import BackendError

ROUNDS = 8
_FINAL_S = 45  # kept for the final timing
_MAY_BE_ABSENT = ("tensorrt", "onnxruntime-cuda")


class _OutOfTime(BaseException):
    """Not an Exception, which torch would take for a failed trial."""


@dataclass(frozen=True)
class Entrant:
    time_round: Callable[[], list[float]]  # milliseconds
    error: float  # relative to the reference


def record(name: str, result: dict) -> None:
    """Leave a case's result so far where the command looks for it."""
    Path(f"{name}.partial").write_text(json.dumps(result))
    Path(f"{name}.partial").replace(f"{name}.json")


def percentiles(times_ms: list[float]) -> dict[str, float]:
    return dict(zip(("p50_ms", "p99_ms"), np.percentile(times_ms, (50, 99)).round(5).tolist(), strict=True))


def race(entrants: Mapping[str, Entrant], rounds: int) -> dict:
    """In turns, after one round to warm up."""
    times_ms = {label: [] for label in entrants}
    for number in range(1 + rounds):
        for label, entrant in entrants.items():
            times = entrant.time_round()
            times_ms[label] += times if number else []
    runs = {label: percentiles(times) | {"relative_error": entrants[label].error} for label, times in times_ms.items()}
    result = {"ours_ms": runs["ours"]["p50_ms"], "runs": runs}
    if peers_ms := {label: run["p50_ms"] for label, run in runs.items() if label != "ours"}:
        best = min(peers_ms, key=peers_ms.get)
        result |= {"best_peer": best, "best_peer_ms": peers_ms[best]}
        result["ratio"] = round(peers_ms[best] / result["ours_ms"], 2)
    return result


def _load_in_time(load: Callable[[], Entrant]) -> Entrant:
    """Gives up before the deadline, so that this case and those beside it still get their final timing."""

    def give_up(*_: object) -> None:
        raise _OutOfTime

    if DEADLINE_VARIABLE not in os.environ:
        return load()
    if (left_s := float(os.environ[DEADLINE_VARIABLE]) - _FINAL_S - time.time()) <= 0:
        give_up()
    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, left_s)
    try:
        return load()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def run_contest(
    name: str,
    ours: Entrant,
    peers: Mapping[str, Callable[[], Entrant]],
    tolerance: float,
    facts: dict,
    at_the_end: Callable[[], dict] = dict,
) -> None:
    """`peers` come quickest to load first.

    A result that lists `peers_not_timed` has its ratio against a weaker peer than it might have.
    """
    if not ours.error <= tolerance:
        sys.exit(f"our result is off by {ours.error:.2g}, so it was not timed")
    entrants, absent, failures = {"ours": ours}, {}, {}

    def measure(rounds: int, final: bool) -> None:
        waiting = [label for label in peers if label not in entrants and label not in absent]
        result = race(entrants, rounds) | {"final": final, "peers_not_timed": waiting, "absent": absent}
        record(name, result | facts | (at_the_end() if final else {}))

    with preparing():
        for label, load in peers.items():
            with alone_on_the_gpu():
                measure(1, final=False)
            try:
                entrants[label] = _load_in_time(load)
            except _OutOfTime:
                failures[label] = "out of time"
            except Exception as failure:  # the other peers are still worth timing
                if isinstance(failure, BackendError) and label in _MAY_BE_ABSENT:
                    absent[label] = str(failure)
                else:
                    failures[label] = type(failure).__name__
                    traceback.print_exc()
        with alone_on_the_gpu():
            measure(1, final=False)
    with alone_on_the_machine():
        measure(ROUNDS, final=True)
    if failures:
        sys.exit(f"these peers failed: {failures}")
