"""Times a schedule's steps on a GPU, to choose among their tiles, or to show where the time goes."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.cuda.driver import CudaError, Gpu
from edge_infer.kernels.cuda.memory import DeviceArray, to_host
from edge_infer.kernels.cuda.program import Kernels, Program
from edge_infer.kernels.cuda.streams import Event, Graph, Stream
from edge_infer.kernels.mbconv.gpu.planner import Choices, Schedule, Stage
from edge_infer.kernels.plan import Launch, Plan

_REPEATS, _TRIALS = 10, 3
_ROUNDING = 0.02  # of the features' length
_CLEAR_GAIN = 0.98  # a choice must beat the best so far by more than a timing's noise


class Stopwatch:
    """Runs launches by themselves, in the buffers of the whole backbone."""

    def __init__(self, gpu: Gpu, schedule: Schedule, pictures: NDArray[np.uint8]) -> None:
        self.kernels = Kernels(gpu)
        self._schedule, self._stream = schedule, Stream(gpu)
        self._arrays = Program(gpu, schedule.plan(), [schedule.pixels], self.kernels).arrays
        self._arrays[schedule.pixels] = DeviceArray.of(gpu, pictures)
        self._addresses = {buffer: array.address for buffer, array in self._arrays.items()}
        self._expected = self._features(Choices())

    def gives_the_same(self, choices: Choices) -> bool:
        """Whether the whole backbone's features are those of the untuned one, but for rounding."""
        errors = np.linalg.norm(self._features(choices) - self._expected, axis=1)
        return bool((errors <= _ROUNDING * np.linalg.norm(self._expected, axis=1)).all())

    def _features(self, choices: Choices) -> NDArray[np.float32]:
        program = Program(self._stream.gpu, self._schedule.plan(choices), self._addresses, self.kernels)
        program.enqueue(self._stream, self._addresses)
        self._stream.synchronise()
        return to_host(self._arrays[self._schedule.features])

    def time_ms(self, launches: list[Launch], overlap: bool) -> float:
        stream = self._stream
        plan = Plan(launches * _REPEATS, {}).overlapping(overlap)
        program = Program(stream.gpu, plan, self._addresses, self.kernels)
        graph, times_ms = Graph(stream, lambda: program.enqueue(stream, self._addresses)), []
        for _ in range(_TRIALS):
            start, end = Event(stream.gpu), Event(stream.gpu)
            graph.launch(stream)  # keeps the GPU busy while the timed one is queued
            start.record(stream)
            graph.launch(stream)
            end.record(stream)
            times_ms.append(end.ms_since(start) / _REPEATS)
        return min(times_ms)


def tune(gpu: Gpu, schedule: Schedule, pictures: NDArray[np.uint8], budget_s: float) -> Choices:
    """The fastest choices that are right on `pictures`.

    The costliest steps come first, and none is begun after the budget.
    """
    deadline, stopwatch = time.monotonic() + budget_s, Stopwatch(gpu, schedule, pictures)
    overlap = gpu.target.overlaps and _overlap_pays(stopwatch, schedule)
    steps, counts = {step.name: step for step in schedule.steps}, Counter(step.name for step in schedule.steps)
    costs_ms = {name: counts[name] * stopwatch.time_ms(step.launches(), overlap) for name, step in steps.items()}
    costliest = sorted(steps, key=lambda name: -costs_ms[name])
    tiles = {name: _tune_step(stopwatch, steps[name], overlap) for name in costliest if time.monotonic() < deadline}
    return Choices(tiles, overlap)


def _overlap_pays(stopwatch: Stopwatch, schedule: Schedule) -> bool:
    launches = schedule.plan().launches
    try:
        faster = stopwatch.time_ms(launches, overlap=True) < _CLEAR_GAIN * stopwatch.time_ms(launches, overlap=False)
    except CudaError:  # the driver refuses such a launch in a graph
        return False
    return faster and stopwatch.gives_the_same(Choices(overlap=True))


def _tune_step(stopwatch: Stopwatch, step: Stage, overlap: bool) -> Sequence[int]:
    """One half at a time. Each is timed with the other, since their launches may overlap."""
    best, best_ms = [0] * len(step.options), math.inf
    for half, options in enumerate(step.options):
        choices = [[*best[:half], number, *best[half + 1 :]] for number in range(len(options))]
        every_launch = [launch for choice in choices for launch in step.launches(choice)]
        stopwatch.kernels.compile_ahead(Plan(every_launch, {}).overlapping(overlap).launches)
        for choice in choices:
            try:
                time_ms = stopwatch.time_ms(step.launches(choice), overlap)
            except CudaError:  # it needs more shared memory than this GPU has
                continue
            if time_ms >= _CLEAR_GAIN * best_ms:
                continue
            if not any(choice) or stopwatch.gives_the_same(Choices({step.name: choice}, overlap)):
                best, best_ms = choice, time_ms
    return best


def kernel_times_ms(gpu: Gpu, schedule: Schedule, pictures: NDArray[np.uint8], choices: Choices) -> dict[str, float]:
    """Each launch by itself, in order."""
    stopwatch = Stopwatch(gpu, schedule, pictures)
    tiles = choices.tiles
    launches = [(step.name, launch) for step in schedule.steps for launch in step.launches(tiles.get(step.name))]
    return {
        f"{number}. {launch.kernel.__name__} ({name})": stopwatch.time_ms([launch], choices.overlap)
        for number, (name, launch) in enumerate(launches, 1)
    }
