"""The `onnxruntime` backend: any backbone, on the CPU."""

import threading
from collections.abc import Callable

import onnxruntime

from edge_infer.arrays import Floats, Picture
from edge_infer.backends.base import Backend
from edge_infer.errors import BackendError


class Session:
    """One graph, as a function from its input to its output."""

    def __init__(self, graph: bytes, threads: int) -> None:
        onnxruntime.disable_telemetry_events()  # for a host that imported it before edge_infer
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # its errors reach us as exceptions
        # Threads spin between operators, which is much faster, but not between frames, which is the host's time.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=0)
        except Exception as error:  # its errors share no base class
            raise BackendError(f"ONNX Runtime cannot load the model: {error}") from error
        self._input = self._session.get_inputs()[0].name

    def __call__(self, batch: Picture) -> Floats:
        try:
            output: Floats = self._session.run(None, {self._input: batch})[0]
        except Exception as error:
            raise BackendError(f"ONNX Runtime cannot run the model: {error}") from error
        return output


class OnnxRuntimeBackend(Backend):
    """A lane is one core. EfficientNet's layers are small, so cores lose time waiting on each other."""

    name = "onnxruntime"

    def __init__(self, backbone: bytes, head: bytes, threads: int) -> None:
        self.lanes = threads
        self._graph = backbone
        self._backbone = Session(backbone, threads)
        self._head = Session(head, 1)
        self._lane_backbone = self._backbone if threads == 1 else None  # a live host never pays for this one
        self._loading = threading.Lock()

    def infer(self, pixels: Picture) -> Floats:
        return self._head(self._features(pixels))

    def infer_on_one_lane(self, pixels: Picture) -> Floats:
        with self._loading:
            self._lane_backbone = self._lane_backbone or Session(self._graph, 1)
        return self._head(self._lane_backbone(pixels[:, None]))

    def stages(self) -> dict[str, Callable[[Picture], Floats]]:
        return {"backbone": self._features, "head": self._head}

    def _features(self, pixels: Picture) -> Floats:
        return self._backbone(pixels[:, None])
