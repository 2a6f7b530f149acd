"""From a halved scan to the backbone's input, in two launches: interpolate and count, then even out the grey levels.

The scan and its mask are read where the host left them, in pinned memory, so no copy comes before.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from edge_infer.kernels.intrinsics import await_inputs
from edge_infer.kernels.plan import Buffer, Launch, Plan
from edge_infer.kernels.resample import interpolate

_BYTE, _INT = np.dtype(np.uint8), np.dtype(np.int32)
_MOST_HISTOGRAMS = 64  # each program of the second launch adds them all up


@dataclass(frozen=True)
class Levelling:
    """The levels between two quantiles are spread by a ramp, and then bent by the curve that best meets a mean."""

    black_quantile: float
    white_quantile: float
    least_span: int  # a scan with fewer levels between the two is blank, and stays as it is
    mean_level: float
    ramps: NDArray[Any]  # (256, 256) uint8: by the span, what becomes of each level above black
    curves: NDArray[Any]  # (curves, 256), where their number is a power of two


@triton.jit
def _squash_and_count(
    scan: tl.tensor,
    shape: tl.tensor,
    inside: tl.tensor,
    square: tl.tensor,
    histograms: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    """`square` gets -1 beside the scan."""
    await_inputs(OVERLAP)
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    counted = tl.load(inside + places, places < SIZE * SIZE, 0) != 0
    height, width = tl.load(shape), tl.load(shape + 1)
    at = tl.minimum(places, SIZE * SIZE - 1)
    levels = interpolate(scan, at, (width, 1, 0), (height, width), (SIZE, SIZE), False)
    tl.store(square + places, tl.where(counted, levels, -1).to(tl.int16), places < SIZE * SIZE)
    tl.store(histograms + tl.program_id(0) * 256 + tl.arange(0, 256), tl.histogram(levels, 256, counted))


@triton.jit
def _even_levels(
    square: tl.tensor,
    histograms: tl.tensor,
    ramps: tl.tensor,
    curves: tl.tensor,
    rounded_curves: tl.tensor,
    pixels: tl.tensor,
    pixels_for_host: tl.tensor,
    blank: tl.tensor,
    black_quantile: tl.tensor,
    white_quantile: tl.tensor,
    least_span: tl.tensor,
    mean_level: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    PART_BLOCK: tl.constexpr,
    CURVES: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    """Each program works the whole table out, which is quicker than another launch, and applies it to a block."""
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    every, parts = tl.arange(0, 256), tl.arange(0, PART_BLOCK)[:, None]
    await_inputs(OVERLAP)
    levels = tl.load(square + places, places < SIZE * SIZE, -1).to(tl.int32)
    counts = tl.sum(tl.load(histograms + parts * 256 + every[None, :], parts * BLOCK < SIZE * SIZE, 0), 0)
    total = tl.sum(counts, 0).to(tl.float32)
    shares = tl.div_rn(tl.cumsum(counts, 0).to(tl.float32), total)
    black = tl.sum((shares < black_quantile).to(tl.int32), 0)
    span = tl.sum((shares < white_quantile).to(tl.int32), 0) - black

    ramp = tl.load(ramps + span * 256 + tl.maximum(every - black, 0)).to(tl.int32)
    ramped = tl.load(ramps + span * 256 + tl.maximum(levels - black, 0)).to(tl.int32)
    bent = tl.load(curves + ramp[:, None] * CURVES + tl.arange(0, CURVES)[None, :])
    means = tl.sum(bent * counts.to(tl.float32)[:, None], 0) / tl.maximum(total, 1.0)
    evened = tl.load(rounded_curves + tl.argmin(tl.abs(means - mean_level), 0) * 256 + ramped)

    results = tl.where(levels < 0, 0, tl.where(span < least_span, levels, evened.to(tl.int32))).to(tl.uint8)
    tl.store(pixels + places, results, places < SIZE * SIZE)
    tl.store(pixels_for_host + places, results, places < SIZE * SIZE)
    tl.store(blank, (span < least_span).to(tl.int32), tl.program_id(0) == 0)


def plan(levelling: Levelling, size_px: int, longest_side: int) -> tuple[Plan, dict[str, Buffer]]:
    """The launches, whose output is `pixels`, and by name the buffers that they share with the host."""
    count = size_px**2
    block = max(1024, triton.next_power_of_2(triton.cdiv(count, _MOST_HISTOGRAMS)))
    programs = triton.cdiv(count, block)
    scan, shape = Buffer((longest_side**2,), _BYTE), Buffer((2,), _INT)
    inside, pixels, pixels_for_host = (Buffer((size_px, size_px), _BYTE) for _ in range(3))
    square, histograms, blank = Buffer((count,), np.dtype(np.int16)), Buffer((programs, 256), _INT), Buffer((1,), _INT)
    curves, rounded_curves = levelling.curves.T.astype(np.float32), (levelling.curves + 0.5).astype(np.uint8)
    tables = map(Buffer.holding, (levelling.ramps, curves, rounded_curves))
    limits = (levelling.black_quantile, levelling.white_quantile, levelling.least_span, levelling.mean_level)
    sizes = {"SIZE": size_px, "BLOCK": block}
    squash = Launch(_squash_and_count, programs, (scan, shape, inside, square, histograms), sizes, warps=8)
    even = Launch(
        _even_levels,
        programs,
        (square, histograms, *tables, pixels, pixels_for_host, blank, *limits),
        sizes | {"PART_BLOCK": triton.next_power_of_2(programs), "CURVES": len(levelling.curves)},
        warps=8,
    )
    shared = {"scan": scan, "shape": shape, "inside": inside, "pixels": pixels_for_host, "blank": blank}
    return Plan([squash, even], {"pixels": pixels}), shared
