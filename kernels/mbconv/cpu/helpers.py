"""Threads that help with the work, and that nothing ever has to wait for.

ThreadPoolExecutor would refuse work once a host's main thread has returned, and would hoard it after a fork.
"""

import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

_Jobs = SimpleQueue[Callable[[], object] | None]


class Helpers:
    def __init__(self, count: int) -> None:
        self._count = count
        self._start()

    def offer(self, job: Callable[[], object]) -> None:
        """One of them will run it, unless they are closed. It must not raise."""
        if self._process != os.getpid():  # a fork left the threads behind
            self._start()
        if self._dismiss.alive:
            self._jobs.put(job)

    def close(self) -> None:
        self._dismiss()
        for thread in self._threads:
            thread.join()

    def _start(self) -> None:
        self._process, self._jobs = os.getpid(), _Jobs()
        self._threads = [
            threading.Thread(target=_work, args=(self._jobs,), name="edge-infer", daemon=True)
            for _ in range(self._count)
        ]
        self._dismiss = weakref.finalize(self, self._jobs.put, None)
        for thread in self._threads:
            thread.start()


def _work(jobs: _Jobs) -> None:
    while job := jobs.get():
        job()
        del job  # which holds the backbone's buffers
    jobs.put(None)  # for the next of them
