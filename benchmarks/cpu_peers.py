"""Other ways to run a backbone on a CPU, each with its best settings, behind the runtime's own head."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from edge_infer.backends import Backend, Network
from edge_infer.backends.onnx_runtime import OnnxSession

# From uint8 pixels (batch, 1, size, size) to features.
Run = Callable[[np.ndarray], np.ndarray]


class Peer(Backend):
    name, lanes = "peer", 1

    def __init__(self, network: Network, run: Run) -> None:
        self._run, self._head = run, OnnxSession(network.head.onnx_graph(), 1)

    def infer(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        return self._head.outputs(self._run(pixels[:, None]))


def onnx_runtime(graph: bytes, batch: int, threads: int) -> Run:
    import onnxruntime  # after edge_infer, which turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", batch)
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def open_vino(graph: bytes, precision: str, examples: np.ndarray, threads: int) -> Run:
    """`precision` is f32, default or int8. `examples` (N, size, size) set the ranges of INT8."""
    sys.modules["openvino_telemetry"] = None  # without it, OpenVINO uses a stub that sends nothing
    import openvino

    core = openvino.Core()
    model = core.read_model(graph)
    model.reshape([1, 1, *examples.shape[1:]])
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    if precision == "f32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    if precision == "int8":
        import nncf

        model = nncf.quantize(model, nncf.Dataset(examples[:, None, None]), subset_size=len(examples))
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda pixels: request.infer([pixels], share_inputs=True, share_outputs=True)[0]


def torch_compile(checkpoint: Path, threads: int) -> Run:
    import torch

    from edge_infer.training.views.checkpoint import ViewCheckpoint

    torch.set_num_threads(threads)
    backbone = (
        ViewCheckpoint.read(checkpoint).best_network(checkpoint)[0].backbone.to(memory_format=torch.channels_last)
    )
    compiled = torch.compile(backbone, dynamic=False, options={"freezing": True, "cpp_wrapper": True})

    @torch.no_grad()
    def run(pixels: np.ndarray) -> np.ndarray:
        return compiled(torch.from_numpy(pixels)).numpy()

    return run
