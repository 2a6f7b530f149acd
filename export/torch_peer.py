"""A model's backbone under torch.compile, for `bench` and the GPU benchmark to time beside ours.

It gets its best settings: float16, channels last, frozen weights, and copies, backbone and our head in one CUDA graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from edge_infer.arrays import Picture
from edge_infer.backends.base import Backend, Network, Outputs, gpu_errors
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.kernels.mbconv import Backbone, Dense, Spatial
from edge_infer.kernels.plan import Buffer

Layer = Callable[[torch.Tensor], torch.Tensor]


def torch_backbone(backbone: Backbone, device: str, dtype: torch.dtype) -> Layer:
    """From uint8 pixels (N, 1, size, size) to float32 features."""

    def tensor(array: Any, kind: torch.dtype = dtype) -> torch.Tensor:
        return torch.tensor(array, device=device).to(kind)

    def convolution(layer: Dense | Spatial, grouped: bool = False) -> Layer:
        weights = (
            layer.weights.T[..., None, None] if isinstance(layer, Dense) else layer.weights.transpose(2, 0, 1)[:, None]
        )
        kernel, biases = tensor(weights).contiguous(memory_format=torch.channels_last), tensor(layer.biases)
        stride, before, after = (1, 0, 0) if isinstance(layer, Dense) else (layer.stride, layer.before, layer.after)
        groups = len(biases) if grouped else 1
        if before == after:
            return lambda maps: functional.conv2d(maps, kernel, biases, stride, before, groups=groups)
        return lambda maps: functional.conv2d(
            functional.pad(maps, (before, after) * 2), kernel, biases, stride, groups=groups
        )

    stem, top, silu = convolution(backbone.stem), convolution(backbone.top), functional.silu
    classifier = convolution(backbone.classifier) if backbone.classifier else None
    centre = None if backbone.centre is None else tensor(backbone.centre, torch.float32)
    blocks = [
        (
            convolution(block.expand) if block.expand else None,
            convolution(block.depthwise, grouped=True),
            *(convolution(block.squeeze), convolution(block.excite), convolution(block.project), block.residual),
        )
        for block in backbone.blocks
    ]

    def run(pixels: torch.Tensor) -> torch.Tensor:
        maps = (pixels.float() * backbone.scale - backbone.offset).to(dtype)
        maps = silu(stem(maps)).contiguous(memory_format=torch.channels_last)
        for expand, depthwise, squeeze, excite, project, residual in blocks:
            wide = silu(depthwise(silu(expand(maps)) if expand else maps))
            projected = project(wide * excite(silu(squeeze(wide.mean((2, 3), keepdim=True)))).sigmoid())
            maps = projected + maps if residual else projected
        pooled = silu(top(maps)).mean((2, 3), keepdim=True)
        features = (classifier(pooled) if classifier else pooled).flatten(1).float()
        return features if centre is None else functional.normalize(features - centre) * backbone.length

    return run


class TorchPeer(Backend):
    """For one thread. It compiles once for each batch size, which can take minutes."""

    name, lanes = "torch.compile", 1

    def __init__(self, network: Network, threads: int, mode: str | None = "max-autotune-no-cudagraphs") -> None:
        """With no `mode`, nothing is compiled, and the graph holds cuDNN's kernels."""
        if not torch.cuda.is_available():
            raise BackendError("this torch cannot use a GPU")
        torch.backends.cudnn.benchmark = True
        run = torch_backbone(read_efficientnet(network.backbone, half_allowed=True), "cuda", torch.float16)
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
