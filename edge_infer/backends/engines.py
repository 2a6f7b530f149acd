"""Names and finds the TensorRT engines that fit a network on this machine."""

import importlib.util
import platform
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edge_infer.backends.base import ENGINES, Network
from edge_infer.backends.cuda_graph import LARGEST_BATCH
from edge_infer.backends.tensorrt_library import TensorRt
from edge_infer.errors import EngineMissingError
from edge_infer.kernels.cuda.driver import CudaError, Gpu
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.plan import Buffer
from edge_infer.system import cache

SUFFIX = ".engine"
TURING = 75
# The least, the tuned and the greatest batch of each profile. A live stream has one to itself.
PROFILES = ((1, 1, 1), (2, 16, LARGEST_BATCH))
_REVISION = 1  # of the way engines are built


@dataclass(frozen=True)
class Engine:
    key: str
    head_inside: bool
    content: bytes


def engine_cache() -> Path:
    return cache.cache_folder() / ENGINES


def fused_head_obstacle(network: Network, gpu: Gpu | None) -> str | None:
    """Why the head has to go into the engine, if it has."""
    if not importlib.util.find_spec("triton"):
        return "Triton is not installed"
    if gpu:
        try:
            # Loaded too, since a driver can refuse code from a newer assembler than it knows.
            Program(gpu, network.head.plan(Buffer((1, network.head.width)), gpu.target))
        except (CudaError, ImportError) as error:
            return str(error)
    return None


def machine_key(library: TensorRt, gpu: Gpu | None) -> str:
    """What an engine is tied to. One from TensorRT for RTX serves every card from Ampere on."""
    portable = gpu is None or (library.rtx and gpu.target.capability != TURING)
    device = f"{gpu.name}-sm{gpu.target.capability}" if gpu and not portable else "ampere-on"
    return re.sub(r"[^\w.]+", "-", f"{library.version}-{device}-{sys.platform}-{platform.machine()}-r{_REVISION}")


def engine_key(network: Network, head_inside: bool, library: TensorRt, gpu: Gpu | None) -> str:
    head = f"head-{cache.short_hash(network.head.onnx_graph())}" if head_inside else "backbone"
    return f"{cache.short_hash(network.backbone)}-{head}-{machine_key(library, gpu)}"


def find_engine(network: Network, library: TensorRt, gpu: Gpu | None) -> Engine:
    """An engine from the cache or the model folder, preferring one that leaves the head to the fused kernels."""
    for engine in _candidates(network, library, gpu):
        if engine.head_inside or not fused_head_obstacle(network, gpu):
            return engine
    pattern = f"{cache.short_hash(network.backbone)}-*"
    others = any(cache.stored(folder, pattern, SUFFIX) for folder in _folders(network))
    state = "engines are damaged, or were built for another set-up" if others else "engine has not been built"
    raise EngineMissingError(f"this model's {state}; run: {build_command(network)}")


def build_command(network: Network) -> str:
    return f"edge-infer build {shlex.quote(str(network.folder)) if network.folder else 'MODEL'}"


def _candidates(network: Network, library: TensorRt, gpu: Gpu | None) -> Iterator[Engine]:
    for head_inside in (False, True):
        key = engine_key(network, head_inside, library, gpu)
        for folder in _folders(network):
            if content := cache.fetch(folder, key, SUFFIX):
                yield Engine(key, head_inside, content)


def _folders(network: Network) -> list[Path]:
    return [engine_cache(), network.folder / ENGINES] if network.folder else [engine_cache()]
