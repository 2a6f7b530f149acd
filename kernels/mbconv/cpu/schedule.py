"""Shares one picture's tasks among threads, none of which has to turn up.

A block is two or three phases of tasks. A thread takes its own run of each phase, so that its cache holds what it
needs, and then takes what is left from the far end of the others'. Claims carry the picture's number, and the count of
finished tasks only grows. So nothing is reset between pictures, and a thread that comes late finds nothing to do.
"""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from edge_infer.kernels.mbconv.cpu import kernels
from edge_infer.kernels.mbconv.cpu.layout import LINE, Maps, Scratch, Weights
from edge_infer.kernels.mbconv.cpu.vector import LANES, atomic_add, atomic_raise, atomic_read, give_way, pause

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

    # numba names its cache's files after the function, watches only this source, and can pair a new key with old code
    # if a write is cut short. With all that decides the code in the name, a file can only hold the right code.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    setting = repr((numba.__version__, numba.config.BOUNDSCHECK, cpu_target.target_context.codegen().magic_tuple()))
    run.__qualname__ = f"run_{hashlib.sha256(sources + setting.encode()).hexdigest()[:16]}"
    dispatcher = njit(nogil=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)(run)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles for itself
        dispatcher._cache = _QuickCache(run)
    return dispatcher


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """numba's own, less the 0.4 s in which it first imports everything that it could compile. We link to none of it."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            load: Any = getattr(self, "_load_overload", None) or super().load_overload
            return load(signature, context)
        except Exception:  # a damaged file, which compiling again replaces
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # with a full disk, the next start compiles again
            super().save_overload(signature, result)
