"""A model's backbone under torch.compile, for `bench` and the GPU benchmark to time beside ours.

It gets its best settings: float16, channels last, frozen weights, and copies, backbone and our head in one CUDA graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from edge_infer.arrays import Picture
from edge_infer.backends.base import Backend, Network, Outputs, gpu_errors
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.kernels.mbconv import Backbone, Block, Dense, Spatial
from edge_infer.kernels.plan import Buffer


def _convolution(layer: Dense | Spatial, grouped: bool = False) -> nn.Module:
    weights = (
        layer.weights.T[..., None, None] if isinstance(layer, Dense) else layer.weights.transpose(2, 0, 1)[:, None]
    )
    stride, before, after = (1, 0, 0) if isinstance(layer, Dense) else (layer.stride, layer.before, layer.after)
    groups, even = len(weights) if grouped else 1, before == after
    module = nn.Conv2d(groups * weights.shape[1], len(weights), weights.shape[2], stride, before * even, groups=groups)
    module.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(layer.biases)})
    return module if even else nn.Sequential(nn.ZeroPad2d((before, after, before, after)), module)


class _Block(nn.Module):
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

    def __init__(self, backbone: Backbone, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        self._scale, self._offset, self._length, self._dtype = backbone.scale, backbone.offset, backbone.length, dtype
        self._centre = None if backbone.centre is None else torch.tensor(backbone.centre, device=device)
        self.stem = nn.Sequential(_convolution(backbone.stem), nn.SiLU())
        self.body = nn.Sequential(*map(_Block, backbone.blocks), _convolution(backbone.top), nn.SiLU())
        self.classifier = _convolution(backbone.classifier) if backbone.classifier else nn.Identity()
        self.requires_grad_(False).eval().to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: torch.Tensor) -> Any:
        maps = self.stem((pixels.float() * self._scale - self._offset).to(self._dtype))
        pooled = self.body(maps.contiguous(memory_format=torch.channels_last)).mean((2, 3), keepdim=True)
        features = self.classifier(pooled).flatten(1).float()
        return features if self._centre is None else nn.functional.normalize(features - self._centre) * self._length


class TorchPeer(Backend):
    """For one thread. It compiles once for each batch size, which can take minutes."""

    name, lanes = "torch.compile", 1

    def __init__(self, network: Network, threads: int, mode: str | None = "max-autotune-no-cudagraphs") -> None:
        """With no `mode`, nothing is compiled, and the graph holds cuDNN's kernels."""
        if not torch.cuda.is_available():
            raise BackendError("this torch cannot use a GPU")
        torch.backends.cudnn.benchmark = True
        run = TorchBackbone(read_efficientnet(network.backbone, half_allowed=True), "cuda", torch.float16)
        self._run = torch.compile(run, mode=mode, dynamic=False) if mode else run
        self._network, self._replays = network, dict[int, Callable[[Picture], Outputs]]()

    def infer(self, pixels: Picture) -> Outputs:
        if len(pixels) not in self._replays:
            with gpu_errors(), torch.no_grad(), torch._inductor.config.patch(freezing=True):
                self._replays[len(pixels)] = self._capture(len(pixels))
        return self._replays[len(pixels)](pixels)

    def _capture(self, batch: int) -> Callable[[Picture], Outputs]:
        head, gpu, queue = self._network.head, open_gpu(0), torch.cuda.Stream()
        buffer = Buffer((batch, head.width))
        program, stream = Program(gpu, head.plan(buffer, gpu.target), [buffer]), Stream(gpu, queue.cuda_stream)
        results = {
            name: torch.as_tensor(program.arrays[program.plan.outputs[name]], device="cuda") for name in head.outputs
        }
        on_host = {name: torch.empty(result.shape, pin_memory=True) for name, result in results.items()}
        pinned = torch.zeros((batch, 1, *self._network.probes.shape[1:]), dtype=torch.uint8, pin_memory=True)

        def enqueue() -> None:
            features = self._run(pinned.to("cuda", non_blocking=True)).contiguous()
            program.enqueue(stream, {buffer: features.data_ptr()})
            for name, result in results.items():
                on_host[name].copy_(result, non_blocking=True)

        torch.cuda.synchronize()
        with torch.cuda.stream(queue):
            for _ in range(3):
                enqueue()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=queue):
            enqueue()
        pixels_in, arrays = pinned.numpy(), {name: result.numpy() for name, result in on_host.items()}

        def replay(pixels: Picture, _kept: object = enqueue) -> Outputs:
            pixels_in[:, 0] = pixels
            graph.replay()
            torch.cuda.current_stream().synchronize()
            return {name: array.copy() for name, array in arrays.items()}

        return replay
