"""Builds a TensorRT engine from an ONNX graph, by one path for TensorRT 10.3, 11 and RTX. Needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from edge_infer.backends.base import Network
from edge_infer.backends.engines import PROFILES, TURING, Engine, engine_cache, engine_key, machine_key
from edge_infer.backends.tensorrt_library import TensorRt
from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import Gpu
from edge_infer.system import cache


def compile_engine(network: Network, head_inside: bool, library: TensorRt, gpu: Gpu | None) -> Engine:
    """The network is strongly typed, so its precision is the graph's. Only TensorRT for RTX can do without `gpu`."""
    api, check = library.api, library.check
    graph = network.head.onnx_graph(network.backbone) if head_inside else network.backbone
    with gpu.current() if gpu else nullcontext(), library.trying("build here; its CUDA version must suit the driver"):
        builder = api.Builder(library.logger)
        flags = 1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        layers = check(builder.create_network(flags), "make a network")
        parser = api.OnnxParser(layers, library.logger)
        if not parser.parse(graph):
            causes = " ".join(parser.get_error(at).desc() for at in range(min(parser.num_errors, 2)))
            raise BackendError(f"TensorRT cannot read this backbone ({' '.join(causes.split())}); use another backend")

        config = check(builder.create_builder_config(), "make a configuration")
        config.clear_flag(api.BuilderFlag.TF32)  # float32 must mean float32, above all in the head
        if library.rtx:
            config.set_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it cannot be captured in a graph
            if gpu and gpu.target.capability == TURING:
                config.num_compute_capabilities = 1
                check(config.set_compute_capability(api.ComputeCapability.SM75, 0), "build for this GPU")
        for batches in PROFILES:
            profile = check(builder.create_optimization_profile(), "make a profile")
            profile.set_shape("pixels", *((batch, 1, *network.probes.shape[1:]) for batch in batches))
            check(config.add_optimization_profile(profile) >= 0, f"take batches of {batches[0]} to {batches[-1]}")

        # TensorRT for RTX times no kernels, and NVIDIA asks that it be given no timing cache.
        with nullcontext() if library.rtx else _timing_cache(config, library, gpu):
            content = bytes(check(builder.build_serialized_network(layers, config), "build the engine"))
    return Engine(engine_key(network, head_inside, library, gpu), head_inside, content)


@contextmanager
def _timing_cache(config: Any, library: TensorRt, gpu: Gpu | None) -> Iterator[None]:
    """Let a build start from the kernel timings of earlier ones, and keep what it adds."""
    check, folder, key = library.check, engine_cache(), machine_key(library, gpu)
    timings = check(config.create_timing_cache(cache.fetch(folder, key, ".timings") or b""), "make a timing cache")
    if not config.set_timing_cache(timings, False):  # it was measured on another card of the same name
        timings = check(config.create_timing_cache(b""), "make a timing cache")
        check(config.set_timing_cache(timings, False), "use a timing cache")
    yield
    cache.store(folder, key, ".timings", bytes(check(timings.serialize(), "save its timing cache")))
