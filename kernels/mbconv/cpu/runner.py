"""Runs the fused backbone from Python, on one thread or on several."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numba import typeof
from numba.core import event
from numpy.typing import NDArray

from edge_infer.kernels.mbconv.cpu.helpers import Helpers
from edge_infer.kernels.mbconv.cpu.layout import Layout, Whitening
from edge_infer.kernels.mbconv.cpu.schedule import entry_point
from edge_infer.kernels.mbconv.description import EfficientNet


class _Workspace:
    """All the memory that one picture at a time needs."""

    def __init__(self, layout: Layout, workers: int) -> None:
        self.maps, self.scratches = layout.new_maps(), [layout.new_scratch() for _ in range(workers)]
        self.pictures = 0


class _OnCompile(event.Listener):  # type: ignore[misc]
    def __init__(self, tell: Callable[[], None]) -> None:
        self._untold = [tell]

    def on_start(self, _: object) -> None:
        while self._untold:
            self._untold.pop()()

    def on_end(self, _: object) -> None:
        pass


class CpuBackbone:
    """Gives the pooled features, before any classifier or centring. Any thread may call it, and it holds no GIL."""

    def __init__(
        self,
        backbone: EfficientNet,
        threads: int,
        whitening: Whitening | None = None,
        on_compile: Callable[[], None] = lambda: None,
    ) -> None:
        """With `whitening`, they come whitened. `on_compile` is called first if the kernels are not cached."""
        self._size_px, self.width, self._threads = backbone.size_px, backbone.top.outputs, threads
        self._layout = Layout(backbone, threads, whitening)
        self._whitens = whitening is not None
        self._helpers = Helpers(threads - 1)
        # By its number of workers. A workspace is taken out while in use, and one that was interrupted is dropped.
        self._idle: dict[int, deque[_Workspace]] = {
            1: deque(),
            threads: deque([space := _Workspace(self._layout, threads)]),
        }
        kinds = tuple(map(typeof, (self._layout.weights, space.maps, space.scratches[0], 0, 0, 0)))
        with event.install_listener("numba:compile", _OnCompile(on_compile)):
            self._run = entry_point().compile(kinds)  # which skips the typing of arguments on each call

    def __call__(self, pixels: NDArray[Any], alone: bool = False) -> NDArray[np.float32]:
        """Features (N, width) for uint8 pixels (N, size, size). With `alone`, only the calling thread works."""
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (self._size_px, self._size_px):
            size = self._size_px
            raise ValueError(f"the pixels are {pixels.dtype} {pixels.shape}; expected uint8 (N, {size}, {size})")
        features, threads = np.empty((len(pixels), self.width), np.float32), 1 if alone else self._threads
        # Threads that each take whole pictures never wait for each other. They share only those that are left over.
        whole = len(pixels) - len(pixels) % threads
        waiting = iter(range(whole))

        def take_pictures() -> None:
            for at in waiting:
                self._one(pixels[at], features[at], 1)

        def help_out(done: Future[None]) -> None:
            if done.set_running_or_notify_cancel():
                try:
                    take_pictures()
                    done.set_result(None)
                except Exception as error:  # raised again on the caller's thread
                    done.set_exception(error)

        helping = [Future[None]() for _ in range(threads - 1 if whole else 0)]
        for done in helping:
            self._helpers.offer(partial(help_out, done))
        take_pictures()
        for helper in helping:
            if not helper.cancel():
                helper.result()
        for at in range(whole, len(pixels)):
            self._one(pixels[at], features[at], threads)
        return features

    def expect(self) -> None:
        """Wake the helpers for a picture that is about to come. An idle core takes a fifth of a millisecond."""
        with suppress(IndexError):  # they are at work
            space = self._idle[self._threads][-1]
            self._call_helpers(space, space.pictures + 1)

    def close(self) -> None:
        self._helpers.close()

    def _one(self, pixels: NDArray[Any], features: NDArray[Any], workers: int) -> None:
        try:
            space = self._idle[workers].pop()
        except IndexError:
            space = _Workspace(self._layout, workers)
        weights, maps = self._layout.weights, space.maps
        space.pictures += 1
        maps.pixels.reshape(pixels.shape)[:] = pixels
        self._call_helpers(space, space.pictures)
        self._run(weights, maps, space.scratches[0], space.pictures, 0, workers)
        features[:] = (maps.whitened if self._whitens else maps.features)[: self.width]
        self._idle[workers].append(space)

    def _call_helpers(self, space: _Workspace, picture: int) -> None:
        for worker, scratch in enumerate(space.scratches[1:], 1):
            assignment = (picture, worker, len(space.scratches))
            self._helpers.offer(partial(self._run, self._layout.weights, space.maps, scratch, *assignment))
