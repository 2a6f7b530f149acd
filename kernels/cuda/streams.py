"""Streams, events and graphs."""

from collections.abc import Callable
from contextlib import suppress

from edge_infer.kernels.cuda.driver import CudaError, Gpu, Resource, bindings

_LEGACY_DEFAULT_STREAM = 1  # in the driver and in __cuda_array_interface__ alike


class Stream(Resource):
    """A new queue of work that waits for no other, or the host's own stream if `address` is given."""

    def __init__(self, gpu: Gpu, address: int | None = None) -> None:
        if address is None:
            flags = bindings().CUstream_flags.CU_STREAM_NON_BLOCKING.value
            super().__init__(gpu, gpu.call("cuStreamCreate", flags), "cuStreamDestroy")
        else:
            super().__init__(gpu, bindings().CUstream(address or _LEGACY_DEFAULT_STREAM), None)
        self.address = int(self.handle)

    def synchronise(self) -> None:
        self.gpu.call("cuStreamSynchronize", self.handle)

    def wait_for(self, other: "Stream") -> None:
        """Hold later work here until what is now queued on `other` is done. The caller does not wait."""
        if other.address != self.address:
            event = Event(self.gpu)
            event.record(other)
            self.gpu.call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def copy(self, destination: int, source: int, size_bytes: int) -> None:
        """Queue a copy between two addresses, on the host or the device."""
        self.gpu.call("cuMemcpyAsync", destination, source, size_bytes, self.handle)


class Event(Resource):
    """A mark in a stream, with the time at which the GPU passed it."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu, gpu.call("cuEventCreate", 0), "cuEventDestroy")

    def record(self, stream: Stream) -> None:
        self.gpu.call("cuEventRecord", self.handle, stream.handle)

    def synchronise(self) -> None:
        self.gpu.call("cuEventSynchronize", self.handle)

    def ms_since(self, earlier: "Event") -> float:
        """Waits until the GPU has passed this event."""
        self.synchronise()
        return float(self.gpu.call("cuEventElapsedTime", earlier.handle, self.handle))


def await_before_release(last_use: Event | None) -> None:
    """For a `__del__`. The driver does not promise to wait for queued work before it frees memory or code."""
    if last_use:
        with suppress(Exception):  # as in Resource
            last_use.synchronise()


class Graph(Resource):
    """What `enqueue` puts on `stream`, recorded once and replayed in one call.

    A graph fixes shapes and addresses, so whatever `enqueue` touches must outlive it.
    """

    def __init__(self, stream: Stream, enqueue: Callable[[], None]) -> None:
        gpu = stream.gpu
        enqueue()  # libraries load code and allocate on their first run, which a capture does not allow
        stream.synchronise()
        # The other modes fail the capture when a host's thread, or the garbage collector, frees memory meanwhile.
        mode = bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with gpu.capturing:
            gpu.call("cuStreamBeginCapture", stream.handle, mode)
            try:
                enqueue()
            except BaseException:
                with suppress(CudaError):  # the first error is the cause
                    gpu.call("cuGraphDestroy", gpu.call("cuStreamEndCapture", stream.handle))
                raise
            recorded = Resource(gpu, gpu.call("cuStreamEndCapture", stream.handle), "cuGraphDestroy")
        super().__init__(gpu, gpu.call("cuGraphInstantiate", recorded.handle, 0), "cuGraphExecDestroy")

    def launch(self, stream: Stream) -> None:
        self.gpu.call("cuGraphLaunch", self.handle, stream.handle)
