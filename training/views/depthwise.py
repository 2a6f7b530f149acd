"""The backward pass of depthwise convolutions on a CPU. In bfloat16, torch's own takes half of a training step."""

from typing import Any

import numba
import torch
from torch import nn

from edge_infer.arrays import Floats


def speed_up_depthwise(network: nn.Module) -> None:
    """Give each square, evenly padded depthwise convolution the faster backward pass. Its weights keep their names."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and 1 < layer.groups == layer.in_channels == layer.out_channels:
            size, stride = layer.kernel_size[0], layer.stride[0]
            expected = ((size, size), (stride, stride), (size // 2, size // 2), (1, 1), None)
            if (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.bias) == expected:
                layer.__class__ = _DepthwiseConv2d


class _DepthwiseConv2d(nn.Conv2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = _Depthwise.apply(input, self.weight, self.stride[0])
        return output


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor, weight: torch.Tensor, stride: int) -> torch.Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride = stride
        return torch.conv2d(maps, weight, None, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        maps, weight = ctx.saved_tensors
        inputs, upstream = (part.detach().permute(0, 2, 3, 1).float().contiguous() for part in (maps, gradients[0]))
        taps = weight.detach()[:, 0].permute(1, 2, 0).contiguous()
        by_input, by_tap = torch.zeros_like(inputs), torch.zeros_like(taps)
        _accumulate(inputs.numpy(), taps.numpy(), upstream.numpy(), ctx.stride, by_input.numpy(), by_tap.numpy())
        return by_input.permute(0, 3, 1, 2).to(maps.dtype), by_tap.permute(2, 0, 1)[:, None], None


@numba.njit(fastmath=True, nogil=True)
def _accumulate(inputs: Floats, taps: Floats, upstream: Floats, stride: int, by_input: Floats, by_tap: Floats) -> None:
    """Maps are (batch, rows, columns, channels), and taps (size, size, channels)."""
    batch, rows, columns, channels = inputs.shape
    size = len(taps)
    for picture in range(batch):
        for row in range(upstream.shape[1]):
            for column in range(upstream.shape[2]):
                gradient = upstream[picture, row, column]
                top, left = row * stride - size // 2, column * stride - size // 2
                for y in range(max(top, 0), min(top + size, rows)):
                    for x in range(max(left, 0), min(left + size, columns)):
                        value, to_value = inputs[picture, y, x], by_input[picture, y, x]
                        tap, to_tap = taps[y - top, x - left], by_tap[y - top, x - left]
                        for channel in range(channels):
                            to_value[channel] += gradient[channel] * tap[channel]
                        for channel in range(channels):
                            to_tap[channel] += gradient[channel] * value[channel]
