"""Lets the benchmark's torch peers run on the simulated driver, whose memory is the host's.

torch computes on the CPU, and torch.cuda's streams, events and graphs are replaced. torch.compile must trace a peer
as one graph, but generates no code, which would take minutes and be for the CPU.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from benchmarks.gpu import heads
from edge_infer.export import torch_peer
from edge_infer.kernels.cuda.driver import open_gpu


def simulate_torch(driver, monkeypatch):
    """Returns a set that collects the modes in which compiled peers have been traced."""
    current, modes = SimpleNamespace(cuda_stream=1), set()

    class CUDAGraph:
        def raw_cuda_graph_exec(self):
            return int(self.handle)

        def replay(self):
            open_gpu(0).call("cuGraphLaunch", self.handle, current.cuda_stream)

    class Event:
        def __init__(self, enable_timing):
            self.record, self.elapsed_time = lambda: None, lambda _end: 1.0

    @contextmanager
    def capture(graph, stream, capture_error_mode="global"):
        gpu = open_gpu(0)
        gpu.call("cuStreamBeginCapture", stream.cuda_stream, driver.CUstreamCaptureMode(2))
        yield
        recorded = gpu.call("cuStreamEndCapture", stream.cuda_stream)
        graph.handle = gpu.call("cuGraphInstantiate", recorded, 0)

    def bind_backbone(peer, stream, *arrays):
        """torch's kernels wait their turn in the stream, and a capture records them."""
        enqueue = real_bind(peer, stream, *arrays)
        return lambda: driver.enqueue(stream.address, enqueue)

    def borrow(array):
        return torch.from_numpy(driver.memory(array.address).view(array.dtype).reshape(array.shape))

    def trace_only(function, mode, dynamic):
        def run_as_traced(graph, _inputs):
            modes.add(mode)
            return graph.forward

        assert mode in torch._inductor.list_mode_options()
        return real_compile(function, backend=run_as_traced, dynamic=dynamic, fullgraph=True)

    real_bind, real_compile = torch_peer.TorchPeer._bind_backbone, torch.compile
    torch.compiler.reset()  # it allows a function only so many traces in a process
    monkeypatch.setattr(torch, "compile", trace_only)
    monkeypatch.setattr(torch_peer.TorchPeer, "_bind_backbone", bind_backbone)
    monkeypatch.setattr(torch_peer, "_DEVICE", "cpu")
    monkeypatch.setattr(torch_peer, "_borrow", borrow)
    monkeypatch.setattr(torch_peer, "bindings", lambda: driver)
    cuda = SimpleNamespace(
        is_available=lambda: True,
        ExternalStream=lambda address: SimpleNamespace(cuda_stream=address),
        stream=nullcontext,
        CUDAGraph=CUDAGraph,
        graph=capture,
        Event=Event,
        Stream=lambda: current,
        current_stream=lambda: current,
        set_stream=lambda _: None,
        synchronize=open_gpu(0).synchronise,
    )
    monkeypatch.setattr(heads, "cuda", cuda)
    monkeypatch.setattr(heads, "DEVICE", "cpu")
    monkeypatch.setattr(torch_peer, "cuda", cuda)
    return modes
