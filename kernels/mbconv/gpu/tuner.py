"""Times a schedule's steps on a GPU, to choose among their ways, or to show where the time goes."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from edge_infer.kernels.cuda.driver import CudaError, Gpu
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Event, Graph, Stream
from edge_infer.kernels.mbconv.gpu.planner import Schedule
from edge_infer.kernels.plan import Launch, Plan

_REPEATS, _TRIALS = 10, 5
_CLEAR_GAIN = 0.97  # a way must beat the best so far by more than a timing's noise


class Stopwatch:
    """Runs launches by themselves, in the buffers of the whole backbone."""

    def __init__(self, gpu: Gpu, schedule: Schedule) -> None:
        self._stream, self._whole = Stream(gpu), Program(gpu, schedule.plan())
        self._addresses = {buffer: array.address for buffer, array in self._whole.arrays.items()}
        self._whole.enqueue(self._stream, {})

    def time_ms(self, launches: list[Launch]) -> float:
        stream = self._stream
        program = Program(stream.gpu, Plan(launches * _REPEATS, {}), self._addresses)
        graph, times_ms = Graph(stream, lambda: program.enqueue(stream, self._addresses)), []
        for _ in range(_TRIALS):
            start, end = Event(stream.gpu), Event(stream.gpu)
            graph.launch(stream)  # keeps the GPU busy while the timed one is queued
            start.record(stream)
            graph.launch(stream)
            end.record(stream)
            times_ms.append(end.ms_since(start) / _REPEATS)
        return min(times_ms)


def tune(gpu: Gpu, schedule: Schedule, budget_s: float) -> dict[str, int]:
    """By a step's name, its fastest way. The costliest steps come first, and no trial starts after the budget."""
    deadline, stopwatch = time.monotonic() + budget_s, Stopwatch(gpu, schedule)
    steps, counts = {step.name: step for step in schedule.steps}, Counter(step.name for step in schedule.steps)
    best_ms = {name: stopwatch.time_ms(step.ways[0]) for name, step in steps.items() if time.monotonic() < deadline}
    choices = {}
    for name in sorted(best_ms, key=lambda name: -counts[name] * best_ms[name]):
        for number, way in enumerate(steps[name].ways[1:], 1):
            if time.monotonic() < deadline:
                with suppress(CudaError):  # it needs more shared memory than this GPU has
                    if (time_ms := stopwatch.time_ms(way)) < _CLEAR_GAIN * best_ms[name]:
                        best_ms[name], choices[name] = time_ms, number
    return choices


def kernel_times_ms(gpu: Gpu, schedule: Schedule, choices: Mapping[str, int]) -> dict[str, float]:
    """Each launch by itself, in order."""
    stopwatch = Stopwatch(gpu, schedule)
    launches = [(step.name, launch) for step in schedule.steps for launch in step.ways[choices.get(step.name, 0)]]
    return {
        f"{number}. {launch.kernel.__name__} ({name})": stopwatch.time_ms([launch])
        for number, (name, launch) in enumerate(launches, 1)
    }
