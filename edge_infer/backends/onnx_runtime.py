"""The `onnxruntime` and `onnxruntime-cuda` backends, which run any backbone."""

import io
import threading
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import onnxruntime

from edge_infer.arrays import Floats, Picture
from edge_infer.backends.base import GPU_LANES, Backend, Network, Outputs
from edge_infer.errors import BackendError

GPU_SWAP = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxSession:
    """One graph, as a function from its input to its first output."""

    def __init__(self, graph: bytes, threads: int, provider: str = _CPU) -> None:
        onnxruntime.disable_telemetry_events()  # for a host that imported it before edge_infer
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # its errors reach us as exceptions
        # Threads spin between operators, which is much faster, but not between frames, which is the host's time.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Its integer kernels round in their own way, and saturate on some processors.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        settings = {"use_tf32": "0"} if provider == _CUDA else {}  # TF32 would keep 10 bits of each feature
        try:
            self._session = onnxruntime.InferenceSession(graph, options, [provider], [settings], enable_fallback=0)
        except Exception as error:  # its errors share no base class
            raise BackendError(f"ONNX Runtime cannot load the model: {' '.join(str(error).split())}") from error
        if self._session.get_providers()[0] != provider:  # it falls back to the CPU with no error
            raise BackendError(
                "ONNX Runtime cannot start its CUDA provider; install the CUDA and cuDNN that it was built for"
            )
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, batch: Picture) -> Floats:
        return self.outputs(batch)[self._outputs[0]]

    def embed(self, pictures: Picture) -> Floats:
        """A backbone's features (N, D) for pictures (N, size, size)."""
        return self(pictures[:, None])

    def embed_each(self, pictures: Iterable[Picture]) -> Floats:
        """As `embed`, one picture at a time, in memory that does not grow with a batch."""
        return np.concatenate([self.embed(np.ascontiguousarray(picture)[None]) for picture in pictures])

    def outputs(self, batch: Picture) -> Outputs:
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, {self._input: batch}), strict=True))
        except Exception as error:
            raise BackendError(f"ONNX Runtime cannot run the model: {' '.join(str(error).split())}") from error


class OnnxRuntimeBackend(Backend):
    """A lane is one core. EfficientNet's layers are small, so cores lose time waiting on each other."""

    name = "onnxruntime"

    def __init__(self, network: Network, threads: int) -> None:
        self.lanes = threads
        self._graph = network.backbone
        self._backbone = OnnxSession(network.backbone, threads)
        self._head = OnnxSession(network.head.onnx_graph(), 1)
        self._lane_backbone = self._backbone if threads == 1 else None  # a live host never pays for this one
        self._loading = threading.Lock()

    def infer(self, pixels: Picture) -> Outputs:
        return self._head.outputs(self._backbone.embed(pixels))

    def infer_on_one_lane(self, pixels: Picture) -> Outputs:
        with self._loading:
            self._lane_backbone = self._lane_backbone or OnnxSession(self._graph, 1)
        return self._head.outputs(self._lane_backbone.embed(pixels))

    def stages(self) -> dict[str, Callable[[Any], Any]]:
        return {"backbone": self._backbone.embed, "head": self._head.outputs}


class OnnxRuntimeCudaBackend(Backend):
    """The backbone and the head as one graph, so that features stay on the GPU."""

    name = "onnxruntime-cuda"

    def __init__(self, network: Network, threads: int) -> None:
        if _CUDA not in onnxruntime.get_available_providers():
            raise BackendError(f"this ONNX Runtime has no CUDA provider; run: {GPU_SWAP}")
        if hasattr(onnxruntime, "preload_dlls"):  # finds a CUDA and a cuDNN that pip installed, and prints as it goes
            with redirect_stdout(io.StringIO()):
                onnxruntime.preload_dlls()
        self.lanes = min(threads, GPU_LANES)
        self._session = OnnxSession(network.head.onnx_graph(network.backbone), 1, _CUDA)

    def infer(self, pixels: Picture) -> Outputs:
        return self._session.outputs(pixels[:, None])
