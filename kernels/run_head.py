"""Runs a head on another library's array."""

import threading
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from edge_infer.kernels.cuda.memory import Borrowed, CudaArray, DeviceArray, is_on_gpu
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Event, Stream, await_before_release
from edge_infer.kernels.head import Head
from edge_infer.kernels.plan import Buffer

_KEPT_PROGRAMS = 4


@dataclass
class _Ready:
    features: Buffer
    program: Program
    last_run: Event | None = None  # if that was not waited for

    def __del__(self) -> None:
        await_before_release(self.last_run)


# By head, its most recently used programs. Each stream has its own, since runs on two streams can overlap.
_ready: WeakKeyDictionary[Head, dict[tuple[Any, ...], _Ready]] = WeakKeyDictionary()
_lock = threading.Lock()


def run_head(head: Head, features: CudaArray, stream: int | None = None) -> dict[str, DeviceArray]:
    """New arrays with the outputs of `head.plan`. With `stream`, the work is queued there and not waited for."""
    rows = _borrow(features, head.width)
    gpu, aligned = rows.gpu, rows.address % 16 == 0
    queue = Stream(gpu, stream or 0)
    with _lock:
        programs = _ready.setdefault(head, {})
        # The per-thread default stream has the same address in every thread.
        key = (gpu, rows.shape, rows.dtype, aligned, queue.address, threading.get_ident())
        if (ready := programs.pop(key, None)) is None:
            buffer = Buffer(rows.shape, rows.dtype, aligned=aligned)
            plan = head.plan(buffer, gpu.target)
            ready = _Ready(buffer, Program(gpu, plan, [buffer, *plan.outputs.values()]))
        programs[key] = ready
        if len(programs) > _KEPT_PROGRAMS:
            del programs[next(iter(programs))]

    buffers = ready.program.plan.outputs
    outputs = {name: DeviceArray(gpu, buffer.shape, buffer.dtype) for name, buffer in buffers.items()}
    if rows.shape[0]:
        rows.await_producer(queue, caller_chose_stream=stream is not None)
        addresses = {buffers[name]: array.address for name, array in outputs.items()}
        ready.program.enqueue(queue, {ready.features: rows.address, **addresses})
    if stream is None:
        queue.synchronise()
        return outputs
    done = Event(gpu)
    done.record(queue)
    ready.last_run = done
    for array in outputs.values():
        array.stream, array.last_use = queue.address, done
    return outputs


def _borrow(features: CudaArray, width: int) -> Borrowed:
    if not is_on_gpu(features):
        raise ValueError(f"the features are a {type(features).__name__} that is not on a GPU; copy them there")
    rows = Borrowed(features)
    if len(rows.shape) != 2 or rows.shape[1] != width:
        raise ValueError(f"the features have shape {rows.shape}; expected (batch, {width})")
    if rows.dtype.str not in ("<f2", "<f4"):
        raise ValueError(f"the features hold {rows.dtype}; expected float32 or float16")
    if not rows.contiguous:
        raise ValueError(f"the features have strides {rows.strides}; make them contiguous")
    return rows
