"""Shares one picture's tasks among threads, none of which has to turn up.

A block is two or three phases of tasks. A thread takes its own run of each phase, so that its cache holds what it
needs, and then takes what is left from the far end of the others'. Claims carry the picture's number, and the count of
finished tasks only grows. So nothing is reset between pictures, and a thread that comes late finds nothing to do.
"""

from functools import cache
from pathlib import Path
from typing import Any

from edge_infer.kernels.mbconv.cpu import kernels
from edge_infer.kernels.mbconv.cpu.layout import LINE, Maps, Scratch, Weights
from edge_infer.kernels.mbconv.cpu.vector import LANES, atomic_add, atomic_raise, atomic_read, give_way, pause
from edge_infer.kernels.numba_cache import cached_kernel

_FILTER, _PROJECT, _READY = range(3)  # the phases of a block
_FINISHED, _BEGUN = 0, 1  # places among the claims
_EARLY_SPINS = 100_000  # up to 2 milliseconds
_PATIENT_SPINS = 2_000  # some 40 microseconds, after which the awaited thread may need this core


@cache
def entry_point() -> Any:
    """`run(weights, maps, scratch, picture, worker, workers)`, which returns once the features are ready."""

    def run(weights: Weights, maps: Maps, scratch: Scratch, picture: int, worker: int, workers: int) -> None:
        last, claims = len(weights.steps) - 1, maps.claims
        spins = 0
        if not worker:
            atomic_raise(claims, _BEGUN, picture)
        while atomic_read(claims, _BEGUN) < picture:  # a helper that was woken ahead of the picture
            pause()
            if (spins := spins + 1) > _EARLY_SPINS:
                return
            if spins % 128 == 0:
                give_way()
        if atomic_raise(scratch.picture, 0, picture) >= picture:  # another thread is this worker already
            return
        earlier = (picture - 1) * (len(claims) // LINE - 1)
        for phase in range(3 * len(weights.steps)):
            number, kind = divmod(phase, 3)
            step = weights.steps[number]
            counts = (step.strips * step.wide // LANES, step.groups * step.shares, step.readying)
            first, count = step.first_task + counts[0] * (kind > 0) + counts[1] * (kind > 1), counts[kind]
            if not count:
                continue
            done = 0
            for turn in range(workers):
                owner = (worker + turn) % workers
                start, end = count * owner // workers, count * (owner + 1) // workers
                for at in range(end - start):
                    task = end - 1 - at if turn else start + at
                    if atomic_raise(claims, LINE * (1 + first + task), picture) >= picture:
                        break
                    if number == 0:
                        kernels.gather(step, task, weights, maps)
                    elif number == last and kind == _FILTER:
                        kernels.pool(step, task, weights, maps)
                    elif number == last:
                        if not done:
                            kernels.centre(step, weights, maps, scratch)
                        kernels.whiten(step, task, weights, maps, scratch)
                    elif kind == _FILTER:
                        kernels.expand_and_filter(step, task, weights, maps, scratch)
                    elif kind == _PROJECT:
                        if not done:
                            kernels.open_gate(step, weights, maps, scratch)
                        kernels.project(step, task, weights, maps, scratch)
                    else:
                        kernels.ready(step, task, count, maps)
                    done += 1
            atomic_add(claims, _FINISHED, done)
            spins = 0
            while atomic_read(claims, _FINISHED) < earlier + first + count:
                pause()
                if (spins := spins + 1) > _PATIENT_SPINS:
                    give_way()

    return cached_kernel(run, Path(__file__).parent.glob("*.py"))
