"""Packs a backbone's weights in the order in which the kernels read them, and sizes every buffer.

Whatever is activated is kept multiplied by INTO, which turns SiLU into x / (1 + 2 ** x) and saves a multiplication.

In int16, each pixel's operands are scaled to a length of at most OPERAND_LENGTH, and each output's weights
to at most WEIGHT_LENGTH. No dot product exceeds the product of two lengths, so no input can overflow a 32-bit sum.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_infer.kernels.head import check_shape
from edge_infer.kernels.mbconv.cpu.targets import TARGET
from edge_infer.kernels.mbconv.description import Block, Dense, EfficientNet, Spatial

LANES, ROWS, PACK = TARGET.lanes, TARGET.rows, TARGET.pack
OPERAND_LENGTH, WEIGHT_LENGTH = 32_700.0, 64_000.0  # with room for rounding, up to _DEEPEST operands
_DEEPEST = 2**14
INTO = -math.log2(math.e)
LINE = 8  # int64 values in a cache line
_STRIP_BYTES = 256 * 1024  # of expanded rows, which must stay in a core's own cache
_STRIP_MULTIPLE = 2  # not the count of threads: strips decide the order of sums, and so the last bits
_GROUP_BYTES = 96 * 1024  # of gated pixels, likewise

# A block's sizes, and where its arrays start. Counts of channels are padded to whole vectors.
STEP = np.dtype(
    [
        (name, np.int64)
        for names in (
            ("size", "size_after", "side", "stride", "before", "pitch", "residual"),
            ("depth", "narrow", "wide", "wide_depth", "squeezed", "outputs"),  # a depth is padded only to PACK
            ("strips", "groups", "shares", "readies_at_once", "readying", "first_task"),
            ("expand", "project"),  # in `products`
            ("expand_scales", "taps", "squeeze_biases", "excite_biases", "project_scales"),  # in `floats`
            ("squeeze", "excite"),  # in `gates`
            ("slots", "corners"),  # in `places`
            ("whitening", "centre", "normalise"),  # the first two in `floats`
        )
        for name in names
    ]
)


class Whitening(NamedTuple):
    """A lower triangular product with the centred features. It reads megabytes, so it is worth every thread."""

    matrix: NDArray[Any]  # (width, width)
    centre: NDArray[Any]
    normalise: bool  # the features are first scaled to length 1


class Weights(NamedTuple):
    """What all threads read, and none writes."""

    steps: NDArray[Any]  # the stem's gathering, each block, and the top
    products: NDArray[Any]  # for each vector of outputs, (depth / PACK, LANES, PACK)
    floats: NDArray[Any]
    gates: NDArray[Any]
    places: NDArray[Any]  # for each pixel, where it lies among the padded rows, or where its filter starts
    levels: NDArray[Any]  # (256,) each grey level as an operand


class Maps(NamedTuple):
    """One picture's values on their way through the backbone."""

    pixels: NDArray[Any]
    trunk: NDArray[Any]  # (pixel, narrow)
    operands: NDArray[Any]  # the same, ready for a product
    units: NDArray[Any]  # for each tile of ROWS pixels, what one step of its operands stands for
    wide: NDArray[Any]  # (pixel, wide) after the depthwise filter
    squeezes: NDArray[Any]  # (task, squeezed) each task's part of the squeeze
    features: NDArray[Any]
    whitened: NDArray[Any]
    claims: NDArray[Any]  # how far the work has got, and then for each task the last picture that claimed it


class Scratch(NamedTuple):
    """What one thread keeps to itself."""

    rows: NDArray[Any]  # (row, pitch, LANES) expanded and padded
    sums: NDArray[Any]
    gate: NDArray[Any]
    operands: NDArray[Any]
    units: NDArray[Any]
    picture: NDArray[Any]  # the last that it was used for


class Layout:
    """A backbone, packed for `workers` threads to share each picture."""

    def __init__(self, backbone: EfficientNet, workers: int, whitening: Whitening | None = None) -> None:
        self._workers, self._tasks = workers, 0
        self._arenas = {
            "products": _Arena(TARGET.operand),
            "floats": _Arena(np.float32),
            "gates": _Arena(TARGET.wide),
            "places": _Arena(np.int32),
        }
        stem, size = backbone.stem, backbone.stem.size_after(backbone.size_px)
        levels = np.arange(256) * backbone.scale - backbone.offset
        unit = float(np.abs(levels).max()) * stem.side / OPERAND_LENGTH or 1.0
        # The stem is the first block's expansion, of operands that are gathered from each pixel's neighbours.
        first = Dense(stem.weights.reshape(stem.side**2, -1) * np.float32(unit), stem.biases)
        narrow = _round_up(stem.side**2, PACK)
        steps = [self._shape(stem, backbone.size_px) | {"groups": _parts(size**2, 1024, workers), "outputs": narrow}]
        self._count(steps[0], 0)
        expansions = [first, *(block.expand for block in backbone.blocks[1:]), backbone.top]
        for (block, size, _), (expand, following) in zip(backbone.sized_blocks(), pairwise(expansions), strict=True):
            steps.append(self._block(block, expand, size, steps[-1]["outputs"], following is not None))
        top = {"size": steps[-1]["size_after"], "narrow": steps[-1]["outputs"], "strips": 1}
        steps.append(top | self._expansion(backbone.top) | {"wide": _round_up(backbone.top.outputs, LANES)})
        steps[-1] |= self._whitening(whitening, backbone.top.outputs) if whitening else {}
        self._count(steps[-1], steps[-1]["wide"] // LANES)
        table = np.array([tuple(step.get(name, 0) for name in STEP.names or ()) for step in steps], STEP)
        arenas = {name: arena.joined() for name, arena in self._arenas.items()}
        self.weights = Weights(table, levels=_as_operands(levels / unit), **arenas)

    def new_maps(self) -> Maps:
        steps = self.weights.steps
        pixels = steps["size_after"] ** 2 + ROWS  # a last tile reads past its pixels
        return Maps(
            pixels=_aligned(steps[0]["size"] ** 2, np.uint8),
            trunk=_aligned((pixels * steps["outputs"]).max(), np.float32),
            operands=_aligned((pixels * steps["outputs"]).max(), TARGET.operand),
            units=_aligned(pixels.max() // ROWS, np.float32),
            wide=_aligned((pixels * steps["wide"]).max(), TARGET.wide),
            squeezes=_aligned((steps["strips"] * steps["wide"] // LANES * steps["squeezed"]).max(), np.float32),
            features=_aligned(steps[-1]["wide"], np.float32),
            whitened=_aligned(steps[-1]["wide"], np.float32),
            claims=_aligned(LINE * (1 + self._tasks), np.int64),
        )

    def new_scratch(self) -> Scratch:
        steps = self.weights.steps[1:-1]
        tiles = -(-(steps["size_after"] ** 2) // ROWS)
        strip, pixels = (-(-tiles // steps[parts]) * ROWS for parts in ("strips", "groups"))
        # Whole tiles are expanded, and so reach up to ROWS rows past either end of a strip.
        rows = (strip // steps["size_after"] + 2) * steps["stride"] + 2 * (steps["side"] + ROWS)
        return Scratch(
            rows=_aligned((rows * steps["pitch"]).max() * LANES, np.float32),
            sums=_aligned(max(steps["squeezed"].max(), LANES), np.float32),
            gate=_aligned(self.weights.steps["wide"].max(), np.float32),
            operands=_aligned((pixels * steps["wide"]).max(), TARGET.operand),
            units=_aligned(tiles.max(), np.float32),
            picture=_aligned(LINE, np.int64),
        )

    def _block(self, block: Block, expand: Dense | None, size: int, narrow: int, expanded_next: bool) -> dict[str, int]:
        spatial, floats, gates, places = (
            block.depthwise,
            *(self._arenas[name] for name in ("floats", "gates", "places")),
        )
        step = self._shape(spatial, size) | (self._expansion(expand) if expand else {})
        after, pitch, stride = step["size_after"], step["pitch"], spatial.stride
        wide, squeezed, outputs = (
            _round_up(layer.outputs, LANES) for layer in (block.excite, block.squeeze, block.project)
        )
        fitting = max(1, (_STRIP_BYTES // (4 * LANES * pitch) - spatial.side) // stride + 1)  # rows of output
        slots, corners = _grid(size, pitch, 1) + spatial.before * (pitch + 1) * LANES, _grid(after, pitch, stride)
        taps = np.vstack([spatial.biases * INTO, spatial.weights.reshape(spatial.side**2, -1)])
        step |= {
            **{"narrow": narrow, "wide": wide, "squeezed": squeezed, "outputs": outputs, "residual": block.residual},
            "strips": _parts(after**2, fitting * after, _STRIP_MULTIPLE) if fitting < after else 1,
            "groups": _parts(after**2, _GROUP_BYTES // (wide * 4 // PACK), self._workers),
            "taps": floats.add(_by_vector(taps)),
            "squeeze": gates.add(_halved(_padded(block.squeeze.weights, wide, squeezed))),
            "squeeze_biases": floats.add(_padded(block.squeeze.biases * INTO, squeezed)),
            "excite": gates.add(_halved(_by_vector(_padded(block.excite.weights, squeezed, wide)))),
            "excite_biases": floats.add(_padded(block.excite.biases * INTO, wide)),
            "slots": places.add(np.pad(slots, (0, 2 * ROWS), constant_values=pitch**2 * LANES)),  # past all rows
            "corners": places.add(np.pad(corners, (0, ROWS), "edge")),
        }
        # On a small map the time goes on reading weights, so threads share those out, and then ready the result.
        if (tiles := math.ceil(after**2 / ROWS)) < 6 * self._workers and 1 < self._workers <= outputs // (2 * LANES):
            step |= {"groups": 1, "shares": self._workers, "readying": min(tiles, self._workers) * expanded_next}
        else:
            step["readies_at_once"] = expanded_next
        step["project"], step["project_scales"], step["wide_depth"] = self._product(block.project, 1 / INTO, 1)
        self._count(step, step["strips"] * wide // LANES)
        return step

    def _whitening(self, whitening: Whitening, width: int) -> dict[str, int]:
        """For each vector of outputs, its rows up to the diagonal. A task takes a short one and a long one."""
        check_shape("the whitening", whitening.matrix, width, width)
        check_shape("the centre", whitening.centre, width)
        floats, wide = self._arenas["floats"], _round_up(width, LANES)
        matrix = _padded(whitening.matrix, wide, wide)
        panels = np.concatenate([matrix[end - LANES : end, :end].T for end in range(LANES, wide + 1, LANES)])
        starts = {"whitening": floats.add(panels), "centre": floats.add(_padded(whitening.centre, wide))}
        return starts | {"normalise": whitening.normalise, "groups": math.ceil(wide / LANES / 2)}

    def _count(self, step: dict[str, int], filter_tasks: int) -> None:
        step["first_task"] = self._tasks
        self._tasks += filter_tasks + step.get("groups", 0) * step.setdefault("shares", 1) + step.get("readying", 0)

    def _shape(self, spatial: Spatial, size: int) -> dict[str, int]:
        sizes = {"size": size, "size_after": spatial.size_after(size), "pitch": spatial.before + size + spatial.after}
        return sizes | {"side": spatial.side, "stride": spatial.stride, "before": spatial.before}

    def _expansion(self, layer: Dense) -> dict[str, int]:
        return dict(zip(("expand", "expand_scales", "depth"), self._product(layer, INTO, INTO), strict=True))

    def _product(self, layer: Dense, gain: float, bias_gain: float) -> tuple[int, int, int]:
        """Where the weights start, where each vector's scales and biases start, and the depth."""
        columns, depth = layer.weights.T, _round_up(len(layer.weights), PACK)
        if depth > _DEEPEST:
            raise ValueError(f"a layer has {depth} inputs, and the limit is {_DEEPEST}")
        lengths = np.sqrt(np.einsum("od,od->o", columns, columns))
        scales = np.maximum(np.maximum(lengths / WEIGHT_LENGTH, np.abs(columns).max(axis=1) / 32_767), 1e-30)
        operands = _padded(_as_operands(columns / scales[:, None]), _round_up(len(columns), LANES), depth)
        words = operands.view(np.uint32).reshape(-1, LANES, depth // PACK).swapaxes(1, 2)
        start = self._arenas["products"].add(np.ascontiguousarray(words).view(TARGET.operand))
        return start, self._arenas["floats"].add(_by_vector(np.stack([scales * gain, layer.biases * bias_gain]))), depth


class _Arena:
    """Arrays end to end, each on a cache line of its own."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._size = np.dtype(dtype), 0
        self._parts: dict[int, NDArray[Any]] = {}

    def add(self, array: NDArray[Any]) -> int:
        start, self._size = self._size, self._size + _round_up(array.size, 64 // self._dtype.itemsize)
        self._parts[start] = array
        return start

    def joined(self) -> NDArray[Any]:
        whole = _aligned(self._size, self._dtype)
        while self._parts:
            start, part = self._parts.popitem()
            whole[start : start + part.size] = part.ravel()
        return whole


def _parts(pixels: int, most: int, multiple: int) -> int:
    """A count of runs of whole tiles, with at most `most` pixels each."""
    tiles = math.ceil(pixels / ROWS)
    return min(tiles, _round_up(math.ceil(tiles / max(1, most // ROWS)), multiple))


def _aligned(size: int, dtype: DTypeLike) -> NDArray[Any]:
    size_bytes = int(size) * np.dtype(dtype).itemsize
    raw = np.zeros(size_bytes + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size_bytes].view(dtype)


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _padded(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _by_vector(rows: NDArray[Any]) -> NDArray[Any]:
    """(rows, channels) as (vector, rows, LANES)."""
    return _padded(rows, len(rows), _round_up(rows.shape[1], LANES)).reshape(len(rows), -1, LANES).swapaxes(0, 1)


def _as_operands(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values if PACK == 1 else np.rint(values), TARGET.operand)


def _halved(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float16).view(np.uint16) if TARGET.wide == np.uint16 else values


def _grid(size: int, pitch: int, stride: int) -> NDArray[Any]:
    steps = np.arange(size) * stride * LANES
    return np.asarray(steps[:, None] * pitch + steps).ravel()
