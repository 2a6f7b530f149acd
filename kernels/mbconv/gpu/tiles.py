"""The ways to share a block's work among a GPU's programs, the likeliest to be fastest first."""

from dataclasses import dataclass, replace
from itertools import product

from triton import cdiv, next_power_of_2

from edge_infer.kernels.linear import Tile
from edge_infer.kernels.mbconv.description import Block
from edge_infer.kernels.plan import Target

_FEW_PICTURES = 2  # up to here the time goes on waiting, and beyond it on work
_MOST_SCRATCH = 32_768  # values that a program expands at once, so that they are still in the cache when filtered
_MOST_EXPANDED = 24_576  # inputs at once, which pass through registers
_PROJECT_TILES = (
    Tile(128, 128, 64, warps=8, stages=3),
    Tile(64, 128, 64, warps=4, stages=3),
    Tile(128, 64, 32, warps=4, stages=3),
    Tile(64, 64, 64, warps=4, stages=3),
    Tile(128, 32, 32, warps=4, stages=3),
    Tile(64, 32, 64, warps=4, stages=3),
    Tile(32, 32, 128, warps=4, stages=3),
    Tile(16, 16, 256, warps=4, stages=3, slices=4),
    Tile(16, 8, 256, warps=4, stages=3, slices=4),
)
_SMALL_PROJECT_TILES = (Tile(32, 32, 16, warps=4, stages=2), Tile(64, 32, 16, warps=4, stages=2))


def _on_tensor_cores(target: Target) -> bool:
    """Before Ampere, Triton multiplies in ordinary float32, which takes more registers and shared memory."""
    return target.capability >= 80


def _rows_that_fit(depth: int, target: Target) -> int:
    """In shared memory, of both sides of a product together."""
    row_bytes = depth * (2 if _on_tensor_cores(target) else 4)
    return (min(target.shared_bytes, 160 * 1024) - 4096) // row_bytes


def _fit_channels(channels: int, depth: int, target: Target) -> int:
    """So that their weights leave room for as many pixels."""
    while channels > 8 and 2 * channels > _rows_that_fit(depth, target):
        channels //= 2
    return channels


def pitch(channels: int) -> int:
    """A pixel's channels are padded to this many, so that loads can take 16 bytes at once."""
    return 8 * int(cdiv(channels, 8))


def depth_pieces(inputs: int) -> tuple[int, int]:
    """Two powers of two, from 16 up, that together hold an expansion's inputs. The second may be 0."""
    depth = 16 * cdiv(inputs, 16)
    first = 1 << (depth.bit_length() - 1)
    return first, next_power_of_2(depth - first) if depth > first else 0


@dataclass(frozen=True)
class Shape:
    """A block's sizes, with channels at their pitch. Blocks of one shape share their kernels and their tuning."""

    size: int
    after: int
    side: int
    stride: int
    before: int
    narrow: int  # the expansion's inputs: 0 with no expansion, and the taps for the stem
    wide: int
    hidden: int  # a power of two
    outputs: int
    residual: bool

    @staticmethod
    def of(block: Block, size: int, inputs: int) -> "Shape":
        spatial = block.depthwise
        geometry = (size, spatial.size_after(size), spatial.side, spatial.stride, spatial.before)
        hidden = max(16, next_power_of_2(block.squeeze.outputs))
        channels = (pitch(inputs), pitch(block.excite.outputs), hidden, pitch(block.project.outputs))
        return Shape(*geometry, *channels, block.residual)

    def __str__(self) -> str:
        channels = f"{self.narrow} to {self.wide} to {self.outputs}"
        return f"{self.size} px, {channels}, {self.side} x {self.side} by {self.stride}"

    def pixels_under(self, strip_rows: int) -> int:
        """The most input pixels that a strip of this many output rows reads."""
        tops = range(-self.before, self.after * self.stride - self.before, strip_rows * self.stride)
        height = (strip_rows - 1) * self.stride + self.side
        return self.size * max(min(top + height, self.size) - max(top, 0) for top in tops)


@dataclass(frozen=True)
class FilterTile:
    channels: int
    strip_rows: int
    groups: int  # programs that share each tile of channels, and take its strips in turn
    pixels: int  # expanded at once
    run: int  # neighbours in a row that one thread filters
    runs: int  # filtered at once
    warps: int
    stages: int
    registers: int


@dataclass(frozen=True)
class GatedTile:
    """For `gate_and_project`."""

    rows: int
    outputs: int
    depth: int
    warps: int
    registers: int = 255


@dataclass(frozen=True)
class PoolTile:
    channels: int
    groups: int
    pixels: int


@dataclass(frozen=True)
class _FilterAim:
    """What a filter's tile should come near, whatever the block's sizes."""

    channels: int
    waves: int  # programs for each multiprocessor
    warps: int
    registers: int
    lanes: int  # the most channels that a thread filters
    run: int | None = None  # or else the one that best fits a row


# With registers to spare, a program of the next launch can load its weights beside this one.
_FILTER_AIMS_FOR_FEW = (
    _FilterAim(16, waves=1, warps=8, registers=168, lanes=2, run=4),
    _FilterAim(16, waves=1, warps=8, registers=168, lanes=2),
    _FilterAim(16, waves=1, warps=8, registers=168, lanes=2, run=2),
    _FilterAim(32, waves=1, warps=8, registers=168, lanes=2, run=4),
    _FilterAim(16, waves=2, warps=4, registers=255, lanes=2, run=4),
)
_FILTER_AIMS_FOR_MANY = (
    _FilterAim(32, waves=4, warps=4, registers=255, lanes=2),
    _FilterAim(32, waves=6, warps=4, registers=168, lanes=2),
    _FilterAim(64, waves=4, warps=4, registers=255, lanes=2),
    _FilterAim(64, waves=2, warps=8, registers=255, lanes=4),
    _FilterAim(32, waves=4, warps=4, registers=255, lanes=4),
)


def filter_tiles(shape: Shape, batch: int, target: Target) -> list[FilterTile]:
    aims = _FILTER_AIMS_FOR_FEW if batch <= _FEW_PICTURES else _FILTER_AIMS_FOR_MANY
    tiles = dict.fromkeys(_filter_tile(shape, batch, target, aim) for aim in aims)

    def leaves_much_idle(tile: FilterTile) -> bool:
        return bool(cdiv(shape.wide, tile.channels) * tile.groups < target.multiprocessors * 2 / 3)

    return sorted(tiles, key=leaves_much_idle)


def _filter_tile(shape: Shape, batch: int, target: Target, aim: _FilterAim) -> FilterTile:
    depth = sum(depth_pieces(max(1, shape.narrow)))
    channels = _fit_channels(aim.channels, depth, target)
    groups = max(1, aim.waves * target.multiprocessors // cdiv(shape.wide, channels))
    strip_rows = cdiv(shape.after, max(1, groups // batch))
    while strip_rows > 1 and shape.pixels_under(strip_rows) * channels > _MOST_SCRATCH:
        strip_rows = cdiv(strip_rows, 2)
    tasks = batch * cdiv(shape.after, strip_rows)
    groups = cdiv(tasks, cdiv(tasks, groups))

    run = aim.run or min((7, 8, 6, 5, 4), key=lambda run: cdiv(shape.after, run) * (run + 1))
    fewest_runs = 32 * aim.warps // channels
    runs = next_power_of_2(strip_rows * cdiv(shape.after, run))
    runs = min(max(runs, fewest_runs), aim.lanes * fewest_runs)

    expanded = shape.pixels_under(strip_rows)
    pixels = min(next_power_of_2(expanded), 32 * fewest_runs, (64 if shape.narrow > 16 else 32) * aim.warps)
    pixels, stages = _fit_expansion(max(16, pixels), expanded, channels, depth, target)
    return FilterTile(channels, strip_rows, groups, pixels, run, runs, aim.warps, stages, aim.registers)


def _fit_expansion(pixels: int, count: int, channels: int, depth: int, target: Target) -> tuple[int, int]:
    """The pixels to expand at once, and the tiles of them to have on their way, within shared memory."""
    rows = _rows_that_fit(depth, target) - channels
    while pixels > 8 and pixels > min(rows, _MOST_EXPANDED // depth):
        pixels //= 2
    return pixels, 2 if count > pixels and 2 * pixels <= rows else 1


def project_tiles(shape: Shape, batch: int, target: Target) -> list[GatedTile | Tile]:
    def waves(tile: GatedTile | Tile, slices: int) -> int:
        return int(cdiv(batch * tile_count(shape, tile) * slices, target.multiprocessors))

    def pipelined_cost(tile: Tile) -> float:
        """What the busiest multiprocessor loads. A program's start counts as 4,096 values."""
        loads = (tile.rows + tile.outputs) * cdiv(shape.wide, tile.depth) * tile.depth
        return float(waves(tile, 1) * (loads + 4096))

    def gated_cost(tile: GatedTile) -> float:
        slices = cdiv(shape.wide, tile.depth)
        loads = tile.depth * (tile.rows + (tile.outputs + shape.hidden) / 2) + 8192
        adding = 2 * slices * tile.rows * tile.outputs + 16_384 if slices > 1 else 0
        return float(waves(tile, slices) * (loads + 2 * tile.rows * tile.outputs) + adding)

    if not _on_tensor_cores(target):
        return [*sorted(_SMALL_PROJECT_TILES, key=pipelined_cost)]
    pipelined = sorted(_PROJECT_TILES, key=pipelined_cost)
    if batch > _FEW_PICTURES:
        return [*pipelined[:4]]
    gated = [
        GatedTile(rows, outputs, depth, 4)
        for rows, outputs, depth in product((16, 32, 64, 128), (32, 64), (32, 64, 128, 256, 512))
        if depth < max(64, 2 * shape.wide) and depth * (rows + outputs + shape.hidden) <= 65_536
        if rows * depth <= 8192  # or the inputs would not fit in registers
        if 2 * depth * (rows + outputs + shape.hidden) + 8192 <= target.shared_bytes
    ]
    best_by_depth: dict[int, GatedTile] = {}
    for tile in sorted(gated, key=gated_cost):
        best_by_depth.setdefault(tile.depth, tile)
    likeliest = [*best_by_depth.values()][:3]
    return [*likeliest, *(replace(tile, warps=8, registers=160) for tile in likeliest[:2]), pipelined[0]]


def gate_channels(shape: Shape, target: Target) -> int:
    """For a program of `open_gate`."""
    return _fit_channels(128, shape.hidden, target)


def tile_count(shape: Shape, tile: GatedTile | Tile) -> int:
    """In one picture's projection."""
    return int(cdiv(shape.after**2, tile.rows) * cdiv(shape.outputs, tile.outputs))


def pool_tiles(count: int, narrow: int, width: int, batch: int, target: Target) -> list[PoolTile]:
    """For maps of `count` pixels."""
    tiles, depth = [], sum(depth_pieces(narrow))
    for wanted in (16, 32, 64) if batch <= _FEW_PICTURES else (32, 64, 16):
        channels = _fit_channels(wanted, depth, target)
        pixels, _ = _fit_expansion(min(64, max(16, next_power_of_2(count))), count, channels, depth, target)
        groups = min(batch, max(1, 2 * target.multiprocessors // cdiv(width, channels)))
        tiles.append(PoolTile(channels, groups, pixels))
    return list(dict.fromkeys(tiles))
