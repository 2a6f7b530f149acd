"""Lets cases compile side by side, and still time everything with the GPU to themselves, even across commands."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps

from edge_infer.system.cache import cache_folder

_held: set[str] = set()


@contextmanager
def _locked(name: str, kind: int) -> Iterator[None]:
    if name in _held:  # one of torch's trials can start another
        yield
        return
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / name).open("w") as file:
        fcntl.flock(file, kind)
        _held.add(name)
        try:
            yield
        finally:
            _held.remove(name)


def preparing() -> AbstractContextManager[None]:
    """Around work that loads the processor, and so would disturb another case's final timing."""
    return _locked("machine.lock", fcntl.LOCK_SH)


def alone_on_the_gpu() -> AbstractContextManager[None]:
    return _locked("gpu.lock", fcntl.LOCK_EX)


def alone_on_the_machine() -> AbstractContextManager[None]:
    """Waits until no case is preparing."""
    return _locked("machine.lock", fcntl.LOCK_EX)


def _in_turn(time_a_trial: Callable) -> Callable:
    @wraps(time_a_trial)
    def timed(*arguments: object, **options: object) -> object:
        with alone_on_the_gpu():
            return time_a_trial(*arguments, **options)

    return timed


def tune_in_turns() -> None:
    """From now on, each trial of our tuner and of torch.compile's has the GPU to itself."""
    from torch._inductor.runtime.benchmarking import benchmarker

    from edge_infer.kernels.mbconv.gpu.tuner import Stopwatch

    type(benchmarker).benchmark_gpu = _in_turn(type(benchmarker).benchmark_gpu)
    Stopwatch.time_ms = _in_turn(Stopwatch.time_ms)
