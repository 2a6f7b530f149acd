"""Packs a backbone for a GPU, and plans its launches for a batch. None of this needs a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from triton import cdiv, next_power_of_2

from edge_infer.kernels.linear import PADDING, Tile, padded
from edge_infer.kernels.mbconv.description import Backbone, Block, Dense
from edge_infer.kernels.mbconv.gpu import triton_kernels as kernels
from edge_infer.kernels.plan import Buffer, Launch, Plan, Target

_SQUEEZED = kernels.SQUEEZED.value
_MOST_STRIP_PIXELS = 1024  # so that what a program expands is still in the cache when it is filtered
# For the filter: channels, pixels of an expanded tile, pixels of a filtered tile. Largest first.
_FILTER_TILES = ((64, 64, 16), (32, 64, 32), (16, 64, 64))
_PROJECT_TILES = (
    Tile(64, 128, 32, warps=4, stages=3),
    Tile(128, 64, 32, warps=4, stages=3),
    Tile(64, 64, 64, warps=4, stages=3),
    Tile(128, 32, 32, warps=4, stages=3),
    Tile(64, 32, 64, warps=4, stages=3),
    Tile(32, 32, 128, warps=4, stages=3),
    Tile(16, 16, 256, warps=4, stages=3, slices=4),
    Tile(16, 8, 256, warps=4, stages=3, slices=4),
)


@dataclass(frozen=True)
class Step:
    """The ways to do a part of the work, the likeliest first. Steps with one name take the same time."""

    name: str
    ways: list[list[Launch]]


@dataclass(frozen=True)
class Schedule:
    pixels: Buffer  # (batch, 1, size, size) uint8
    features: Buffer  # (batch, width) float32
    steps: list[Step]

    def plan(self, choices: Mapping[str, int] | None = None) -> Plan:
        """`choices` gives, by a step's name, the number of its way."""
        ways = (step.ways[(choices or {}).get(step.name, 0)] for step in self.steps)
        return Plan([launch for way in ways for launch in way], {"features": self.features})


@dataclass(frozen=True)
class _Packed:
    """One block's weights, in the order in which the kernels take them."""

    expand: tuple[Buffer, Buffer]
    taps: tuple[Buffer, Buffer]
    squeeze: Buffer
    gate: tuple[Buffer, Buffer, Buffer]
    project: tuple[Buffer, Buffer]


class GpuBackbone:
    """Weights that every batch size shares."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        stem = Dense(backbone.stem.weights.reshape(9, -1), backbone.stem.biases)
        self._blocks = [_pack(block, block.expand or stem) for block in backbone.blocks]
        self._top = _pack_dense(backbone.top)
        self._classifier = backbone.classifier and _pack_dense(backbone.classifier, np.float32)
        self._centre = None if backbone.centre is None else _hold(backbone.centre, np.float32)

    def schedule(self, batch: int, target: Target) -> Schedule:
        backbone, planner, steps = self.backbone, _Planner(self.backbone, batch, target), []
        narrow = 0
        for number, (block, size, after) in enumerate(backbone.sized_blocks()):
            steps += [planner.filter(block, self._blocks[number], size, narrow)]
            steps += [planner.project(block, self._blocks[number], after)]
            narrow = block.project.outputs
        features = pooled = Buffer((batch, backbone.top.outputs))
        steps.append(planner.pool(self._top, after, narrow, pooled))
        if self._classifier:
            features = Buffer((batch, backbone.width))
            arguments = (pooled, *self._classifier, features, pooled.shape[1], backbone.width)
            launch = Launch(
                kernels.classify, batch * cdiv(backbone.width, 8), arguments, {"OUTPUTS": 8, "DEPTH": 512}, 4
            )
            steps.append(Step("classify", [[launch]]))
        if self._centre:
            constants = {"WIDTH": next_power_of_2(backbone.width)}
            launch = Launch(
                kernels.centre, batch, (features, self._centre, backbone.width, backbone.length), constants, 4
            )
            steps.append(Step("centre", [[launch]]))
        return Schedule(planner.pixels, features, steps)


class _Planner:
    """Every block works in the same five buffers, which keeps them in the cache."""

    def __init__(self, backbone: Backbone, batch: int, target: Target) -> None:
        self._backbone, self._batch, self._target = backbone, batch, target
        sizes = [
            (
                size**2 * (wide := 8 * cdiv(block.excite.outputs, 8)),
                after**2 * wide,
                after**2 * 8 * cdiv(block.project.outputs, 8),
                after * cdiv(wide, _FILTER_TILES[-1][0]) * _SQUEEZED * cdiv(block.squeeze.outputs, _SQUEEZED),
                wide,
            )
            for block, size, after in backbone.sized_blocks()
        ]
        kinds = map(np.dtype, (np.float16, np.float16, np.float16, np.float32, np.float32))
        buffers = (
            Buffer((batch * most,), kind) for most, kind in zip(np.max(sizes, axis=0).tolist(), kinds, strict=True)
        )
        self._expanded, self._filtered, self._trunk, self._partials, self._gates = buffers
        self.pixels = Buffer((batch, 1, backbone.size_px, backbone.size_px), np.dtype(np.uint8))

    def filter(self, block: Block, packed: _Packed, size: int, narrow: int) -> Step:
        """The first two launches of a block. `narrow` is 0 for the first, which reads the picture."""
        backbone, spatial, batch, processors = (
            self._backbone,
            block.depthwise,
            self._batch,
            self._target.multiprocessors,
        )
        after, wide, runs = spatial.size_after(size), block.excite.outputs, cdiv(block.squeeze.outputs, _SQUEEZED)
        source = kernels.FROM_PIXELS if not narrow else kernels.FROM_EXPANSION if block.expand else kernels.FROM_TRUNK

        def launches(channels: int, pixels: int, filtered: int, strip_rows: int) -> list[Launch]:
            parts = cdiv(wide, channels) * cdiv(after, strip_rows)
            arguments = (
                *(self._trunk if narrow else self.pixels, *packed.expand, self._expanded, *packed.taps, packed.squeeze),
                *(self._filtered, self._partials, size, after, spatial.stride, spatial.before),
                *(cdiv(narrow, 8), cdiv(wide, 8), runs, strip_rows),
                *(backbone.size_px, backbone.stem.stride, backbone.stem.before, backbone.scale, backbone.offset),
            )
            constants = {"SOURCE": source.value, "SIDE": spatial.side, "PIXELS": pixels, "CHANNELS": channels}
            constants |= {"DEPTH": 32 if narrow <= 32 else 64, "FILTERED": filtered}
            gate = (self._partials, *packed.gate, self._gates, parts, cdiv(wide, 8), runs)
            return [
                Launch(kernels.expand_and_filter, batch * parts, arguments, constants, warps=4, stages=3),
                Launch(
                    kernels.open_gate, batch * cdiv(wide, 128), gate, {"PARTS": 128, "CHANNELS": 128, "HIDDEN": 64}, 8
                ),
            ]

        def suits(channels: int) -> bool:
            """It wastes few lanes, and can fill the GPU with strips that are not mostly overlap."""
            return -wide % channels <= wide / 4 and batch * cdiv(wide, channels) * cdiv(after, 8) >= 2 * processors

        ways = {}
        likeliest = next((tile for tile in _FILTER_TILES if suits(tile[0])), _FILTER_TILES[-1])
        for channels, pixels, filtered in dict.fromkeys((likeliest, *_FILTER_TILES)):
            for waves in (1, 2, 4):
                strips = max(cdiv(waves * processors, batch * cdiv(wide, channels)), cdiv(after**2, _MOST_STRIP_PIXELS))
                rows = max(1, after // strips)
                ways[channels, rows] = launches(channels, pixels, filtered, cdiv(after, cdiv(after, rows)))
        name = f"filter {size} px, {narrow} to {wide}, {spatial.side} x {spatial.side} by {spatial.stride}"
        return Step(name, list(ways.values()))

    def project(self, block: Block, packed: _Packed, size: int) -> Step:
        wide, narrow, pixels = block.excite.outputs, block.project.outputs, size**2
        arguments = (self._filtered, self._gates, *packed.project, self._trunk, pixels, cdiv(wide, 8), cdiv(narrow, 8))

        def programs(tile: Tile) -> int:
            return int(self._batch * cdiv(pixels, tile.rows) * cdiv(8 * cdiv(narrow, 8), tile.outputs))

        def cost(tile: Tile) -> float:
            """What the busiest multiprocessor loads. A program's start counts as 4,096 values."""
            loads = (tile.rows + tile.outputs) * cdiv(wide, tile.depth) * tile.depth + 4096
            return float(cdiv(programs(tile), self._target.multiprocessors) * loads)

        ways = [
            [
                Launch(
                    kernels.project,
                    programs(tile),
                    (*arguments, int(block.residual)),
                    tile.constants(self._target),
                    tile.warps,
                    tile.stages,
                )
            ]
            for tile in sorted(_PROJECT_TILES, key=cost)[:4]
        ]
        return Step(f"project {size} px, {wide} to {narrow}", ways)

    def pool(self, top: tuple[Buffer, Buffer], size: int, narrow: int, features: Buffer) -> Step:
        width = features.shape[1]
        arguments = (self._trunk, *top, features, size**2, cdiv(narrow, 8), width)
        order = (64, 16) if self._batch * cdiv(width, 64) >= self._target.multiprocessors else (16, 64)
        ways = [
            [
                Launch(
                    kernels.pool,
                    self._batch * cdiv(width, channels),
                    arguments,
                    {"PIXELS": 64, "CHANNELS": channels, "DEPTH": 64},
                    4,
                    3,
                )
            ]
            for channels in order
        ]
        return Step(f"pool {size} px, {narrow} to {width}", ways)


def _pack(block: Block, expand: Dense) -> _Packed:
    """A block with no expansion is handed one all the same, and does not read it."""
    spatial = block.depthwise
    return _Packed(
        expand=_pack_dense(expand),
        taps=(_hold(spatial.weights, np.float32, 8), _hold(spatial.biases, np.float32, PADDING)),
        squeeze=_hold(block.squeeze.weights, np.float16, PADDING, _SQUEEZED),
        gate=(
            _hold(block.squeeze.biases, np.float32, _SQUEEZED),
            _hold(block.excite.weights.T, np.float16, PADDING, _SQUEEZED),
            _hold(block.excite.biases, np.float32, PADDING),
        ),
        project=_pack_dense(block.project),
    )


def _pack_dense(layer: Dense, dtype: DTypeLike = np.float16) -> tuple[Buffer, Buffer]:
    return _hold(layer.weights.T, dtype, PADDING, 16), _hold(layer.biases, np.float32, PADDING)


def _hold(array: NDArray[Any], dtype: DTypeLike, *multiples: int) -> Buffer:
    return Buffer.holding(padded(array.astype(dtype), *multiples))
