"""What follows the last block."""

import triton
import triton.language as tl

from edge_infer.kernels.intrinsics import await_inputs
from edge_infer.kernels.linear import PLAIN, product
from edge_infer.kernels.mbconv.gpu.layers import expand, load_expansion


@triton.jit
def pool(
    trunk: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    features: tl.tensor,
    batch: tl.tensor,
    COUNT: tl.constexpr,
    NARROW: tl.constexpr,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    WIDTH: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    """The top's product, SiLU, and the mean over COUNT pixels. A program keeps some channels, for pictures in turn."""
    TILES: tl.constexpr = (WIDTH + CHANNELS - 1) // CHANNELS
    channels = tl.program_id(0) % TILES * CHANNELS + tl.arange(0, CHANNELS)
    expansion = load_expansion(weights, biases, channels, FIRST, SECOND)
    await_inputs(OVERLAP)
    for image in range(tl.program_id(0) // TILES, batch, tl.num_programs(0) // TILES):
        totals = tl.zeros((PIXELS, CHANNELS), tl.float32)
        for start in range(0, COUNT, PIXELS):
            pixels = start + tl.arange(0, PIXELS)
            rows = trunk + (image * COUNT + tl.minimum(pixels, COUNT - 1)) * NARROW
            totals += tl.where((pixels < COUNT)[:, None], expand(rows, expansion, NARROW, FIRST, SECOND), 0.0)
        tl.store(features + image * WIDTH + channels, tl.sum(totals, 0) * (1.0 / COUNT), channels < WIDTH)


@triton.jit
def classify(
    pooled: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    features: tl.tensor,
    inputs: tl.tensor,
    width: tl.tensor,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    await_inputs(OVERLAP)
    image = (tl.program_id(0) // tl.cdiv(width, OUTPUTS)).to(tl.int64) + tl.arange(0, 1)
    outputs, depth = (
        tl.program_id(0) % tl.cdiv(width, OUTPUTS) * OUTPUTS + tl.arange(0, OUTPUTS),
        tl.cdiv(inputs, 16) * 16,
    )
    rows, columns = pooled + image * inputs, weights + outputs * depth
    sums = product(rows, columns, depth, biases, image, inputs, PLAIN, 1, OUTPUTS, DEPTH, 1, "ieee")
    sums += tl.load(biases + outputs)[None, :]
    tl.store(features + image[:, None] * width + outputs[None, :], sums, (outputs < width)[None, :])


@triton.jit
def centre(
    features: tl.tensor,
    mean: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    await_inputs(OVERLAP)
    at = tl.arange(0, WIDTH)
    places = features + tl.program_id(0).to(tl.int64) * width + at
    offsets = tl.load(places, at < width, 0.0) - tl.load(mean + at, at < width, 0.0)
    tl.store(places, offsets * (length / tl.sqrt_rn(tl.sum(offsets * offsets, 0))), at < width)
