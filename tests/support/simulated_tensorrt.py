"""A stand-in for TensorRT's runtime, whose engine is an ONNX graph. It proves nothing about TensorRT.

Each object has only the members of the real class, so a misspelt call fails.
"""

from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnx

from edge_infer.backends.engines import PROFILES, Engine, engine_key
from edge_infer.backends.onnx_runtime import OnnxSession


def compile_engine(network, head_inside, library, gpu):
    graph = network.head.onnx_graph(network.backbone) if head_inside else network.backbone
    return Engine(engine_key(network, head_inside, library, gpu), head_inside, graph)


def simulate(real, driver, name):
    """`real` with another Runtime, under the name `tensorrt` or `tensorrt_rtx`. Set `gain` to spoil its results."""
    api = SimpleNamespace(**vars(real) | {"__name__": name, "__version__": "10.3.0", "gain": 1.0, "complaint": None})

    def load(logger, graph):
        if api.complaint:
            logger.log(real.ILogger.Severity.ERROR, api.complaint)
            return None
        session = OnnxSession(graph, threads=1)
        outputs = onnx.load_from_string(graph).graph.output
        widths = {value.name: value.type.tensor_type.shape.dim[1].dim_value for value in outputs}
        engine = Mock(spec_set=real.ICudaEngine)
        engine.create_execution_context = lambda _settings: _context(real, api, driver, session, widths)
        engine.create_runtime_config = lambda: Mock(spec_set=real.IRuntimeConfig, create_runtime_cache=kernel_cache)
        return engine

    def kernel_cache():
        return Mock(spec_set=real.IRuntimeCache, serialize=lambda: b"kernels")

    api.Runtime = lambda logger: Mock(spec_set=real.Runtime, deserialize_cuda_engine=partial(load, logger))
    return api


def _context(real, api, driver, session, widths):
    state, addresses = {}, {}

    def set_input_shape(_name, shape):
        least, _, most = PROFILES[state["profile"]]
        state["shape"] = shape
        return least <= shape[0] <= most

    def run():
        assert driver.memory(state["workspace"]).size == 512
        pixels = driver.memory(addresses["pixels"]).reshape(state["shape"])
        for name, values in session.outputs(pixels).items():
            driver.memory(addresses[name]).view(np.float32)[:] = api.gain * values.ravel()

    def execute(stream):
        driver.enqueue(stream, run)
        return driver.depth > 0

    return Mock(
        spec_set=real.IExecutionContext,
        set_optimization_profile_async=lambda profile, _stream: state.update(profile=profile) or True,
        set_input_shape=set_input_shape,
        get_tensor_shape=lambda name: (state["shape"][0], widths[name]) if name in widths else state["shape"],
        set_tensor_address=lambda name, address: addresses.update({name: address}) or address % 256 == 0,
        update_device_memory_size_for_shapes=lambda: 512,
        set_device_memory=lambda address, _size: state.update(workspace=address),
        execute_async_v3=execute,
    )
