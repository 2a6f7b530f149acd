"""Shares one picture's tasks among threads, none of which has to turn up.

A block is two phases of tasks. A thread takes its own run of each phase, so that its cache holds what it needs, and
then takes what is left from the far end of the others'. Claims carry the picture's number, and the count of finished
tasks only grows. So nothing is reset between pictures, and a thread that comes late finds nothing to do.
"""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

from edge_infer.kernels.mbconv.cpu import kernels
from edge_infer.kernels.mbconv.cpu.layout import LINE, Maps, Scratch, Weights
from edge_infer.kernels.mbconv.cpu.vector import LANES, atomic_add, atomic_raise, atomic_read, give_way, pause

_GATHER, _FILTER, _PROJECT, _POOL = range(4)
_PATIENT_SPINS = 2_000  # some 40 microseconds, after which the awaited thread may need this core


@cache
def entry_point() -> Any:
    """`run(weights, maps, scratch, picture, worker, workers)`, which returns once the features are ready."""
    # numba watches only this file for changes, but keys its cache on what a function closes over.
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    version = int(sources.hexdigest()[:15], 16)

    def run(weights: Weights, maps: Maps, scratch: Scratch, picture: int, worker: int, workers: int) -> int:
        last, claims = len(weights.steps) - 1, maps.claims
        earlier = (picture - 1) * (len(claims) // LINE - 1)
        for phase in range(1, 2 * last + 1):
            step = weights.steps[phase // 2]
            first, count = step.first_task, step.strips * step.wide // LANES
            kind = _GATHER if phase == 1 else _POOL if phase == 2 * last else _FILTER + phase % 2
            if phase % 2:
                first, count = first + count, step.groups
            done = 0
            for turn in range(workers):
                owner = (worker + turn) % workers
                start, end = count * owner // workers, count * (owner + 1) // workers
                for at in range(end - start):
                    task = end - 1 - at if turn else start + at
                    if atomic_raise(claims, LINE * (1 + first + task), picture) >= picture:
                        break
                    if kind == _FILTER:
                        kernels.expand_and_filter(step, task, weights, maps, scratch)
                    elif kind == _PROJECT:
                        if not done:
                            kernels.open_gate(step, weights, maps, scratch)
                        kernels.project(step, task, weights, maps, scratch)
                    elif kind == _GATHER:
                        kernels.gather(step, task, weights, maps)
                    else:
                        kernels.pool(step, task, weights, maps)
                    done += 1
            atomic_add(claims, 0, done)
            spins = 0
            while atomic_read(claims, 0) < earlier + first + count:
                pause()
                if (spins := spins + 1) > _PATIENT_SPINS:
                    give_way()
        return version

    options = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return njit(cache=True, **options)(run)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return njit(**options)(run)
