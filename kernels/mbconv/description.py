"""An EfficientNet as plain arrays, with batch norm folded in. Maps are square, and channels come last."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from edge_infer.kernels.head import check_shape

STEM_SIDE = 3


@dataclass(frozen=True, eq=False)
class Dense:
    """The same product at every pixel."""

    weights: NDArray[Any]  # (inputs, outputs)
    biases: NDArray[Any]  # (outputs,)

    @property
    def outputs(self) -> int:
        return len(self.biases)

    def check(self, name: str, inputs: int, outputs: int | str = "outputs") -> int:
        check_shape(f"the biases of {name}", self.biases, outputs)
        check_shape(f"the weights of {name}", self.weights, inputs, self.outputs)
        return self.outputs


@dataclass(frozen=True, eq=False)
class Spatial:
    """A square filter for each channel. The stem's all read the one grey channel."""

    weights: NDArray[Any]  # (side, side, channels)
    biases: NDArray[Any]  # (channels,)
    stride: int
    before: int  # rows of zeros above, and columns to the left
    after: int

    @property
    def side(self) -> int:
        return len(self.weights)

    def size_after(self, size_px: int) -> int:
        return (size_px + self.before + self.after - self.side) // self.stride + 1

    def check(self, name: str, size_px: int, channels: int | str = "channels") -> int:
        check_shape(f"the biases of {name}", self.biases, channels)
        check_shape(f"the weights of {name}", self.weights, self.side, self.side, len(self.biases))
        padded = all(0 <= pad < self.side for pad in (self.before, self.after))
        if self.side not in (3, 5) or self.stride not in (1, 2) or not padded or self.size_after(size_px) < 1:
            raise ValueError(f"{name} is no 3 x 3 or 5 x 5 filter with a stride of 1 or 2 that fits its map")
        return len(self.biases)


@dataclass(frozen=True, eq=False)
class Block:
    expand: Dense | None
    depthwise: Spatial
    squeeze: Dense
    excite: Dense
    project: Dense
    residual: bool


@dataclass(frozen=True, eq=False)
class EfficientNet:
    """From uint8 pixels (size, size) to features. Making one checks that every shape fits the next."""

    size_px: int
    scale: float  # the stem reads pixel * scale - offset
    offset: float
    stem: Spatial
    blocks: tuple[Block, ...]
    top: Dense  # followed by SiLU, and the mean over the map
    classifier: Dense | None = None
    centre: NDArray[Any] | None = None  # if given, it is subtracted, and the result is scaled to `length`
    length: float = 1.0

    def __post_init__(self) -> None:
        channels = self.stem.check("the stem", self.size_px)
        if self.stem.side != STEM_SIDE:
            raise ValueError("the stem must be 3 x 3")
        if not self.blocks or self.blocks[0].expand or self.blocks[0].residual:
            raise ValueError("the first block must have no expansion and no residual, since the stem is fused into it")
        for number, (block, size_px, size_after) in enumerate(self.sized_blocks(), 1):
            wide = block.expand.check(f"block {number}'s expansion", channels) if block.expand else channels
            block.depthwise.check(f"block {number}'s filter", size_px, wide)
            block.excite.check(f"block {number}'s gate", block.squeeze.check(f"block {number}'s squeeze", wide), wide)
            outputs = block.project.check(f"block {number}'s projection", wide)
            if block.residual and (outputs, size_after) != (channels, size_px):
                raise ValueError(f"block {number} adds maps of different shapes")
            channels = outputs
        width = self.top.check("the top", channels)
        width = self.classifier.check("the classifier", width) if self.classifier else width
        if self.centre is not None:
            check_shape("the centre", self.centre, width)

    def sized_blocks(self) -> Iterator[tuple[Block, int, int]]:
        """Each block, with the side of its input and of its output."""
        size_px = self.stem.size_after(self.size_px)
        for block in self.blocks:
            yield block, size_px, (size_px := block.depthwise.size_after(size_px))

    @property
    def width(self) -> int:
        return (self.classifier or self.top).outputs

    def multiplications(self) -> int:
        """For one picture."""
        count, size_after = self.stem.size_after(self.size_px) ** 2 * self.stem.weights.size, 0
        for block, size_px, size_after in self.sized_blocks():
            count += size_px**2 * block.expand.weights.size if block.expand else 0
            count += size_after**2 * (block.depthwise.weights.size + block.project.weights.size)
        return count + size_after**2 * self.top.weights.size
