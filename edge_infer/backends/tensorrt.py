"""The `tensorrt` backend: a ready-built engine, and the fused head after it. It never builds an engine."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from edge_infer.backends.base import Network
from edge_infer.backends.cuda_graph import CudaGraphBackend
from edge_infer.backends.engines import PROFILES, Engine, build_command, engine_cache, find_engine
from edge_infer.backends.tensorrt_library import TensorRt, load_tensorrt
from edge_infer.errors import BackendError, EngineMissingError
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.kernels.cuda.memory import DeviceArray
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.system import cache
from edge_infer.system.gpu import gpu_errors

_DRIVER_FAULT = re.compile(r"cuda ?(runtime|driver|error|initiali[sz]ation)|cuda_error|out ?of ?memory", re.IGNORECASE)


class _Context:
    """Queues the engine at one batch size. TensorRT's context must go before all that it was given."""

    def __init__(self, library: TensorRt, stream: Stream, context: Any, *given: object) -> None:
        self._library, self._stream, self.context, self.given = library, stream, context, [*given]

    def __call__(self) -> None:
        with self._stream.gpu.current():
            self._library.check(self.context.execute_async_v3(self._stream.address), "run the engine")

    def __del__(self) -> None:
        with suppress(Exception), self._stream.gpu.current():  # as in Resource
            self.context = None
            while self.given:
                self.given.pop()


class TensorRtBackend(CudaGraphBackend):
    name = "tensorrt"

    def __init__(self, network: Network, threads: int, engine: Engine | None = None) -> None:
        """`engine` is one that has just been built, and is not yet stored."""
        with gpu_errors():
            gpu = open_gpu(0)
            self._library = library = load_tensorrt()
            engine = engine or find_engine(network, library, gpu)
            self._start(network, threads, gpu, engine.head_inside)
            self._kernels_key = f"{engine.key}-sm{gpu.target.capability}"
            with gpu.current(), library.trying("start"):
                self._runtime = library.api.Runtime(library.logger)
                try:
                    self._engine = library.check(self._runtime.deserialize_cuda_engine(engine.content), "load it")
                except BackendError as error:
                    if _DRIVER_FAULT.search(str(error)):  # a new engine would fare no better
                        raise
                    raise EngineMissingError(f"the engine is stale: {error}; run: {build_command(network)}") from error

    def _bind_backbone(
        self, stream: Stream, pixels: DeviceArray, results: dict[str, DeviceArray]
    ) -> Callable[[], None]:
        # A graph keeps a context's shapes and memory, so each batch size has a context of its own.
        library = self._library
        with stream.gpu.current(), library.trying(f"ready the engine for a batch of {pixels.shape[0]}"):
            settings, kernels = self._context_settings()
            made = library.check(self._engine.create_execution_context(settings), "make a context")
            enqueue = _Context(library, stream, made, self._runtime, self._engine, kernels, settings)
            enqueue.given.append(self._place(made, stream, pixels, results))
            enqueue()
            stream.synchronise()
            if kernels:
                library.check(made.is_stream_capturable(stream.address), "run this engine in a CUDA graph")
                with suppress(OSError):  # with no cache to write to, the next load compiles them again
                    compiled = bytes(library.check(kernels.serialize(), "save its kernels"))
                    cache.store(engine_cache(), self._kernels_key, ".kernels", compiled)
        return enqueue

    def _place(self, context: Any, stream: Stream, pixels: DeviceArray, results: dict[str, DeviceArray]) -> DeviceArray:
        """Give a context its shapes and addresses. Returns its working memory."""
        check = self._library.check
        profile = next(number for number, (_, _, most) in enumerate(PROFILES) if pixels.shape[0] <= most)
        check(context.set_optimization_profile_async(profile, stream.address), "choose a profile")
        check(context.set_input_shape("pixels", pixels.shape), f"take pixels of shape {pixels.shape}")
        for name, array in {"pixels": pixels, **results}.items():
            if (shape := tuple(context.get_tensor_shape(name))) != array.shape:
                raise BackendError(f"the engine's {name} has shape {shape}; expected {array.shape}")
            check(context.set_tensor_address(name, array.address), f"place {name}")
        workspace = DeviceArray(pixels.gpu, (context.update_device_memory_size_for_shapes(),), np.uint8)
        context.set_device_memory(workspace.address, workspace.size_bytes)
        self._library.check_log("take its working memory")
        return workspace

    def _context_settings(self) -> tuple[Any, Any]:
        """What a context is made from, and on RTX the cache of the kernels that it compiles for this card."""
        api, check = self._library.api, self._library.check
        strategy = api.ExecutionContextAllocationStrategy.USER_MANAGED  # its own choice is sized for the largest batch
        if not self._library.rtx:
            return strategy, None
        settings = check(self._engine.create_runtime_config(), "make a runtime configuration")
        settings.set_execution_context_allocation_strategy(strategy)
        # By default it starts on slow kernels and swaps them later, which a graph would never see.
        settings.dynamic_shapes_kernel_specialization_strategy = api.DynamicShapesKernelSpecializationStrategy.EAGER
        settings.cuda_graph_strategy = api.CudaGraphStrategy.DISABLED  # ours holds the copies and the head too
        kernels = check(settings.create_runtime_cache(), "make a kernel cache")
        saved = cache.fetch(engine_cache(), self._kernels_key, ".kernels")
        if saved and not kernels.deserialize(saved):
            check(kernels.reset(), "empty a stale kernel cache")
        check(settings.set_runtime_cache(kernels), "use a kernel cache")
        return settings, kernels
