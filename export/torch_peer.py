"""A model's backbone under torch.compile, for `bench` and the GPU benchmark to time beside ours.

It gets its best settings: float16, channels last and frozen weights. All else is the `cuda` backend's own: the scan's
preparation, the head, one CUDA graph for the whole, and copies that overlap in a large batch.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config
from torch import cuda, nn

from edge_infer.backends.base import Network
from edge_infer.backends.cuda_graph import CudaGraphBackend
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import Resource, bindings, open_gpu
from edge_infer.kernels.cuda.memory import DeviceArray
from edge_infer.kernels.cuda.streams import Graph, Stream
from edge_infer.kernels.mbconv import Block, Dense, EfficientNet, Spatial
from edge_infer.system.gpu import gpu_errors

_DEVICE = "cuda"


def _convolution(layer: Dense | Spatial, grouped: bool = False) -> nn.Module:
    weights = (
        layer.weights.T[..., None, None] if isinstance(layer, Dense) else layer.weights.transpose(2, 0, 1)[:, None]
    )
    stride, before, after = (1, 0, 0) if isinstance(layer, Dense) else (layer.stride, layer.before, layer.after)
    groups, even = len(weights) if grouped else 1, before == after
    module = nn.Conv2d(groups * weights.shape[1], len(weights), weights.shape[2], stride, before * even, groups=groups)
    module.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(layer.biases)})
    return module if even else nn.Sequential(nn.ZeroPad2d((before, after, before, after)), module)


class _TorchBlock(nn.Module):
    def __init__(self, block: Block) -> None:
        super().__init__()
        expansion = [_convolution(block.expand), nn.SiLU()] if block.expand else []
        self.widen = nn.Sequential(*expansion, _convolution(block.depthwise, grouped=True), nn.SiLU())
        self.gate = nn.Sequential(_convolution(block.squeeze), nn.SiLU(), _convolution(block.excite), nn.Sigmoid())
        self.project, self._residual = _convolution(block.project), block.residual

    def forward(self, maps: torch.Tensor) -> Any:
        wide = self.widen(maps)
        projected = self.project(wide * self.gate(wide.mean((2, 3), keepdim=True)))
        return projected + maps if self._residual else projected


class TorchBackbone(nn.Module):
    """From uint8 pixels (N, 1, size, size) to float32 features."""

    def __init__(self, backbone: EfficientNet, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        self._scale, self._offset, self._length, self._dtype = backbone.scale, backbone.offset, backbone.length, dtype
        self._centre = None if backbone.centre is None else torch.tensor(backbone.centre, device=device)
        self.stem = nn.Sequential(_convolution(backbone.stem), nn.SiLU())
        self.body = nn.Sequential(*map(_TorchBlock, backbone.blocks), _convolution(backbone.top), nn.SiLU())
        self.classifier = _convolution(backbone.classifier) if backbone.classifier else nn.Identity()
        self.requires_grad_(False).eval().to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: torch.Tensor) -> Any:
        maps = self.stem((pixels.float() * self._scale - self._offset).to(self._dtype))
        pooled = self.body(maps.contiguous(memory_format=torch.channels_last)).mean((2, 3), keepdim=True)
        features = self.classifier(pooled).flatten(1).float()
        return features if self._centre is None else nn.functional.normalize(features - self._centre) * self._length


class _TorchGraph(Graph):
    """Recorded by torch, whose allocator then keeps the graph's memory for it."""

    def __init__(self, stream: Stream, enqueue: Callable[[], None]) -> None:
        for _ in range(3):  # to compile, and for cuDNN to choose its kernels
            enqueue()
        stream.synchronise()
        self._owner = cuda.CUDAGraph()
        queue = cuda.ExternalStream(stream.address)
        with cuda.graph(self._owner, stream=queue, capture_error_mode="relaxed"):
            enqueue()
        Resource.__init__(self, stream.gpu, bindings().CUgraphExec(self._owner.raw_cuda_graph_exec()), None)


def _borrow(array: DeviceArray) -> torch.Tensor:
    return torch.as_tensor(array, device=_DEVICE)


class TorchPeer(CudaGraphBackend):
    """It compiles once for each batch size, which can take minutes."""

    name = "torch.compile"
    stream_count = 2

    def __init__(self, network: Network, threads: int, mode: str | None = "max-autotune-no-cudagraphs") -> None:
        """With no `mode`, nothing is compiled, and the graph holds cuDNN's kernels."""
        if not cuda.is_available():
            raise BackendError("this torch cannot use a GPU")
        torch.backends.cudnn.benchmark = True
        module = TorchBackbone(read_efficientnet(network.backbone, half_allowed=True), _DEVICE, torch.float16)
        self._run = torch.compile(module, mode=mode, dynamic=False) if mode else module
        with gpu_errors():
            self._start(network, threads, open_gpu(0), head_inside=False)

    def _bind_backbone(
        self, stream: Stream, pixels: DeviceArray, results: dict[str, DeviceArray]
    ) -> Callable[[], None]:
        run, queue = self._run, cuda.ExternalStream(stream.address)
        inputs, features = _borrow(pixels), _borrow(results["features"])

        def enqueue() -> None:
            with torch.no_grad(), torch._inductor.config.patch(freezing=True), cuda.stream(queue):
                features.copy_(run(inputs))

        return enqueue

    def _record(self, stream: Stream, enqueue: Callable[[], None]) -> Graph:
        return _TorchGraph(stream, enqueue)
