"""The `tensorrt` backend: a ready-built engine, and the fused head after it. It never builds an engine."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from edge_infer import cache
from edge_infer.backends.base import Network, gpu_errors
from edge_infer.backends.cuda_graph import CudaGraphBackend
from edge_infer.backends.engines import PROFILES, Engine, build_command, engine_cache, find_engine
from edge_infer.backends.tensorrt_library import load_tensorrt
from edge_infer.errors import BackendError, EngineMissingError
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.kernels.cuda.memory import DeviceArray


class TensorRtBackend(CudaGraphBackend):
    name = "tensorrt"

    def __init__(self, network: Network, threads: int, engine: Engine | None = None) -> None:
        """`engine` is one that has just been built, and is not yet stored."""
        with gpu_errors():
            gpu = open_gpu(0)
            self._library = library = load_tensorrt()
            engine = engine or find_engine(network, library, gpu)
            self._start(network, threads, gpu, engine.head_inside)
            with gpu.current():
                self._runtime = library.api.Runtime(library.logger)
                try:
                    self._engine = library.check(self._runtime.deserialize_cuda_engine(engine.content), "load it")
                except BackendError as error:
                    fix = f"run: {build_command(network)}"
                    raise EngineMissingError(f"the engine is stale: {error}; {fix}") from error
            self._kernels_key = f"{engine.key}-sm{gpu.target.capability}"

    def _bind_backbone(self, pixels: DeviceArray, results: dict[str, DeviceArray]) -> Callable[[], None]:
        # A graph keeps a context's shapes and memory, so each batch size has a context of its own.
        check, stream, gpu = self._library.check, self._stream, self._stream.gpu
        profile = next(number for number, (_, _, most) in enumerate(PROFILES) if pixels.shape[0] <= most)
        with gpu.current():
            settings, kernels = self._context_settings()
            context = check(self._engine.create_execution_context(settings), "make a context")
            check(context.set_optimization_profile_async(profile, stream.address), "choose a profile")
            check(context.set_input_shape("pixels", pixels.shape), f"take pixels of shape {pixels.shape}")
            for name, array in {"pixels": pixels, **results}.items():
                if (shape := tuple(context.get_tensor_shape(name))) != array.shape:
                    raise BackendError(f"the engine's {name} has shape {shape}; expected {array.shape}")
                check(context.set_tensor_address(name, array.address), f"place {name}")
            workspace = DeviceArray(gpu, (context.update_device_memory_size_for_shapes(),), np.uint8)
            context.set_device_memory(workspace.address, workspace.size_bytes)
            check(context.execute_async_v3(stream.address), "run the engine")
            stream.synchronise()
            if kernels:
                check(context.is_stream_capturable(stream.address), "run this engine in a CUDA graph")
                with suppress(OSError):  # with no cache to write to, the next load compiles them again
                    compiled = bytes(check(kernels.serialize(), "save its kernels"))
                    cache.store(engine_cache(), self._kernels_key, ".kernels", compiled)

        def enqueue(_kept: object = (workspace, settings, kernels)) -> None:
            with gpu.current():
                check(context.execute_async_v3(stream.address), "run the engine")

        return enqueue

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
