"""A GPU computation as data: which kernels run, on which grids, over which buffers.

Making a plan needs no GPU. The device layer runs it, and so can Triton's interpreter.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Target:
    """What the choice of tiles depends on."""

    capability: int  # 87 for sm_87
    multiprocessors: int
    shared_bytes: int  # the most that one program may use
    overlaps: bool = False  # a launch can start, and read its weights, while the one before it runs


@dataclass(frozen=True, eq=False)
class Buffer:
    """A C-ordered array that kernels read or write."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))
    content: NDArray[Any] | None = None  # for weights
    aligned: bool = True  # to 16 bytes, which lets loads be wide
    zeroed: bool = False  # at first. Kernels must leave it so.

    @staticmethod
    def of_counters(count: int) -> "Buffer":
        return Buffer((count,), np.dtype(np.int32), zeroed=True)

    @staticmethod
    def holding(content: NDArray[Any]) -> "Buffer":
        return Buffer(content.shape, content.dtype, np.ascontiguousarray(content))


@dataclass(frozen=True)
class Launch:
    """One run of a Triton kernel on a one-dimensional grid. Its constants come last among its parameters."""

    kernel: Any
    programs: int
    arguments: tuple[Buffer | int | float, ...]
    constants: dict[str, Any]
    warps: int
    stages: int = 1
    registers: int = 255  # the most for a thread
    overlaps: bool = False  # with the launch before it, if the GPU can and the kernel takes `OVERLAP`

    @property
    def variant(self) -> object:
        """Equal for launches that run the same machine code."""
        kinds = tuple((a.dtype, a.aligned) if isinstance(a, Buffer) else type(a) for a in self.arguments)
        settings = (self.warps, self.stages, self.registers, self.overlaps)
        return self.kernel.fn, kinds, tuple(self.constants.items()), settings


@dataclass(frozen=True)
class Plan:
    launches: list[Launch]
    outputs: dict[str, Buffer]

    def overlapping(self, overlap: bool) -> "Plan":
        return Plan([replace(launch, overlaps=overlap) for launch in self.launches], self.outputs)

    @property
    def buffers(self) -> list[Buffer]:
        used = (argument for launch in self.launches for argument in launch.arguments)
        return list(dict.fromkeys(argument for argument in used if isinstance(argument, Buffer)))
