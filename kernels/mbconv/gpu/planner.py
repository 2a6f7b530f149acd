"""Packs a backbone for a GPU, and plans its launches for a batch. None of this needs a GPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from triton import cdiv, next_power_of_2

from edge_infer.kernels.linear import PADDING, Tile, padded
from edge_infer.kernels.mbconv.description import Block, Dense, EfficientNet
from edge_infer.kernels.mbconv.gpu import filter_kernels, project_kernels, tiles, top_kernels
from edge_infer.kernels.mbconv.gpu.tiles import FilterTile, GatedTile, PoolTile, Shape
from edge_infer.kernels.plan import Buffer, Launch, Plan, Target

_HALF, _BYTE = np.dtype(np.float16), np.dtype(np.uint8)


@dataclass(frozen=True)
class Choices:
    """What the tuner decides."""

    tiles: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by a step's name, a number for each half
    overlap: bool = False


@dataclass(frozen=True)
class Stage:
    """A block, or a layer after the last. Steps with one name take the same time."""

    name: str
    options: tuple[Sequence[Any], ...]  # for each of its halves, the tiles to choose from
    build: Callable[..., list[Launch]]  # from a tile for each half

    def launches(self, choice: Sequence[int] | None = None) -> list[Launch]:
        numbers = choice or [0] * len(self.options)
        return self.build(*(options[number] for options, number in zip(self.options, numbers, strict=True)))


@dataclass(frozen=True)
class Schedule:
    pixels: Buffer  # (batch, 1, size, size) uint8
    features: Buffer  # (batch, width) float32
    steps: list[Stage]

    def plan(self, choices: Choices | None = None) -> Plan:
        choices = choices or Choices()
        launches = [launch for step in self.steps for launch in step.launches(choices.tiles.get(step.name))]
        return Plan(launches, {"features": self.features}).overlapping(choices.overlap)


@dataclass(frozen=True)
class _Packed:
    """One block's weights, in the order in which the kernels take them."""

    shape: Shape
    source: int  # what its filter reads
    filter: tuple[Buffer, ...]
    gate: tuple[Buffer, ...]
    project: tuple[Buffer, ...]


class GpuBackbone:
    """Weights that every batch size shares."""

    def __init__(self, backbone: EfficientNet) -> None:
        self.backbone = backbone
        stem = Dense(backbone.stem.weights.reshape(9, -1), backbone.stem.biases)
        self._blocks = [
            _pack(block, size, stem, first=number == 0)
            for number, (block, size, _) in enumerate(backbone.sized_blocks())
        ]
        self._top = _pack_expansion(backbone.top)
        self._classifier = backbone.classifier and _pack_dense(backbone.classifier, np.float32, 16)
        self._centre = None if backbone.centre is None else _hold(backbone.centre, np.float32)

    def schedule(self, batch: int, target: Target) -> Schedule:
        backbone, last = self.backbone, self._blocks[-1].shape
        planner = _Planner(backbone, [block.shape for block in self._blocks], batch, target)
        steps = [
            Stage(str(block.shape), planner.options[block.shape], partial(planner.block, block))
            for block in self._blocks
        ]
        features = pooled = Buffer((batch, backbone.top.outputs))
        options = tiles.pool_tiles(last.after**2, last.outputs, backbone.top.outputs, batch, target)
        steps.append(Stage("pool", (options,), partial(planner.pool, self._top, last, pooled)))
        if self._classifier:
            features = Buffer((batch, backbone.width))
            arguments = (pooled, *self._classifier, features, pooled.shape[1], backbone.width)
            programs = batch * cdiv(backbone.width, 8)
            classify = Launch(top_kernels.classify, programs, arguments, {"OUTPUTS": 8, "DEPTH": 512}, warps=4)
            steps.append(Stage("classify", (), lambda: [classify]))
        if self._centre:
            centring = (features, self._centre, backbone.width, backbone.length)
            centre = Launch(top_kernels.centre, batch, centring, {"WIDTH": next_power_of_2(backbone.width)}, warps=4)
            steps.append(Stage("centre", (), lambda: [centre]))
        return Schedule(planner.pixels, features, steps)


class _Planner:
    """Every block works in the same buffers, which keeps them in the cache. They are large enough for any tile."""

    def __init__(self, backbone: EfficientNet, shapes: list[Shape], batch: int, target: Target) -> None:
        self._backbone, self._batch, self._target = backbone, batch, target
        self.options = {
            shape: (tiles.filter_tiles(shape, batch, target), tiles.project_tiles(shape, batch, target))
            for shape in dict.fromkeys(shapes)
        }
        scratch = partials = slice_sums = counters = 1
        for shape, (filter_tiles, project_tiles) in self.options.items():
            for tile in filter_tiles:
                expanded = shape.pixels_under(tile.strip_rows) * tile.channels
                scratch = max(scratch, cdiv(shape.wide, tile.channels) * tile.groups * expanded)
                partials = max(partials, batch * _parts(shape, tile) * shape.hidden)
            for gated in project_tiles:
                if isinstance(gated, GatedTile):
                    count = batch * tiles.tile_count(shape, gated)
                    counters = max(counters, count)
                    slice_sums = max(slice_sums, count * cdiv(shape.wide, gated.depth) * gated.rows * gated.outputs)
        self.pixels = Buffer((batch, 1, backbone.size_px, backbone.size_px), _BYTE)
        self._trunk = Buffer((batch * max(shape.after**2 * shape.outputs for shape in shapes),), _HALF)
        self._filtered = Buffer((batch * max(shape.after**2 * shape.wide for shape in shapes),), _HALF)
        self._gates = Buffer((batch * max(shape.wide for shape in shapes),), _HALF)
        self._scratch = Buffer((scratch,), _HALF)
        self._partials, self._slice_sums = Buffer((partials,)), Buffer((slice_sums,))
        self._counters = Buffer.of_counters(counters)

    def block(self, block: _Packed, filter_tile: FilterTile, project_tile: GatedTile | Tile) -> list[Launch]:
        return [self._filter(block, filter_tile), *self._project(block, project_tile, _parts(block.shape, filter_tile))]

    def _filter(self, block: _Packed, tile: FilterTile) -> Launch:
        backbone, shape = self._backbone, block.shape
        source = self.pixels if block.source == filter_kernels.FROM_PIXELS.value else self._trunk
        strips = (self._batch, tile.strip_rows, cdiv(shape.after, tile.strip_rows), shape.pixels_under(tile.strip_rows))
        stem = (backbone.size_px, backbone.stem.stride, backbone.stem.before, backbone.scale, backbone.offset)
        first, second = tiles.depth_pieces(max(1, shape.narrow))
        return Launch(
            filter_kernels.expand_and_filter,
            cdiv(shape.wide, tile.channels) * tile.groups,
            (source, *block.filter, self._scratch, self._filtered, self._partials, *strips, *stem),
            {
                "SOURCE": block.source,
                "SIZE": shape.size,
                "AFTER": shape.after,
                "SIDE": shape.side,
                "STRIDE": shape.stride,
                "BEFORE": shape.before,
                "NARROW": shape.narrow,
                "FIRST": first,
                "SECOND": second,
                "WIDE": shape.wide,
                "PADDED": PADDING * cdiv(shape.wide, PADDING),
                "HIDDEN": shape.hidden,
                "CHANNELS": tile.channels,
                "PIXELS": tile.pixels,
                "RUN": tile.run,
                "RUNS": tile.runs,
            },
            tile.warps,
            tile.stages,
            tile.registers,
        )

    def _project(self, block: _Packed, tile: GatedTile | Tile, parts: int) -> list[Launch]:
        shape, count = block.shape, self._batch * tiles.tile_count(block.shape, tile)
        gating = (self._partials, *block.gate)
        projecting = (self._filtered, *block.project, self._trunk)
        sizes = {"PIXELS": shape.after**2, "WIDE": shape.wide, "NARROW": shape.outputs, "RESIDUAL": shape.residual}
        part_block = min(next_power_of_2(parts), 8192 // shape.hidden)
        squeezed = {"HIDDEN": shape.hidden, "PARTS": parts, "PART_BLOCK": part_block}
        if isinstance(tile, GatedTile):
            arguments = (*gating, *projecting, self._slice_sums, self._counters)
            constants = sizes | squeezed | {"ROWS": tile.rows, "OUTPUTS": tile.outputs, "DEPTH": tile.depth}
            programs = count * cdiv(shape.wide, tile.depth)
            return [
                Launch(project_kernels.gate_and_project, programs, arguments, constants, tile.warps, 1, tile.registers)
            ]
        gate_channels = tiles.gate_channels(shape, self._target)
        open_gate = Launch(
            project_kernels.open_gate,
            self._batch * cdiv(shape.wide, gate_channels),
            (*gating, self._gates, shape.wide),
            squeezed | {"CHANNELS": gate_channels},
            warps=8,
        )
        constants = sizes | tile.constants(self._target)
        project = Launch(project_kernels.project, count, (self._gates, *projecting), constants, tile.warps, tile.stages)
        return [open_gate, project]

    def pool(self, top: tuple[Buffer, ...], last: Shape, features: Buffer, tile: PoolTile) -> list[Launch]:
        width, (first, second) = features.shape[1], tiles.depth_pieces(last.outputs)
        constants = {"COUNT": last.after**2, "NARROW": last.outputs, "FIRST": first, "SECOND": second, "WIDTH": width}
        constants |= {"PIXELS": tile.pixels, "CHANNELS": tile.channels}
        programs = cdiv(width, tile.channels) * tile.groups
        return [Launch(top_kernels.pool, programs, (self._trunk, *top, features, self._batch), constants, warps=8)]


def _parts(shape: Shape, tile: FilterTile) -> int:
    """The pieces in which one picture's squeeze is left."""
    return int(cdiv(shape.wide, tile.channels) * cdiv(shape.after, tile.strip_rows))


def _pack(block: Block, size: int, stem: Dense, first: bool) -> _Packed:
    wide, spatial = block.excite.outputs, block.depthwise
    if first:
        source, expansion = filter_kernels.FROM_PIXELS, stem
    elif block.expand:
        source, expansion = filter_kernels.FROM_EXPANSION, block.expand
    else:  # it is handed weights all the same, and does not use them
        source, expansion = filter_kernels.FROM_TRUNK, Dense(np.zeros((1, wide)), np.zeros(wide))
    shape = Shape.of(block, size, len(expansion.weights) if first or block.expand else 0)
    taps = np.vstack([spatial.weights.reshape(-1, wide), spatial.biases])
    return _Packed(
        shape,
        source.value,
        filter=(
            *_pack_expansion(expansion),
            _hold(taps, np.float32, PADDING),
            _hold(block.squeeze.weights.T, np.float16, shape.hidden, PADDING),
            _hold(block.squeeze.biases, np.float32, shape.hidden),
        ),
        gate=(
            _hold(block.excite.weights.T, np.float16, PADDING, shape.hidden),
            _hold(block.excite.biases, np.float32, PADDING),
        ),
        project=_pack_dense(block.project, np.float16, 16),
    )


def _pack_expansion(layer: Dense) -> tuple[Buffer, Buffer]:
    return _pack_dense(layer, np.float16, sum(tiles.depth_pieces(len(layer.weights))))


def _pack_dense(layer: Dense, dtype: DTypeLike, depth_multiple: int) -> tuple[Buffer, Buffer]:
    return _hold(layer.weights.T, dtype, PADDING, depth_multiple), _hold(layer.biases, np.float32, PADDING)


def _hold(array: NDArray[Any], dtype: DTypeLike, *multiples: int) -> Buffer:
    return Buffer.holding(padded(array.astype(dtype), *multiples))
