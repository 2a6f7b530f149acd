"""The versions of the vector layer, and the one for the processor that numba compiles for."""

from dataclasses import dataclass

import llvmlite.binding
import numba
import numpy as np


@dataclass(frozen=True)
class CpuTarget:
    name: str
    lanes: int  # float32 values in a vector, which is two registers
    rows: int  # vectors of sums that fit in the registers beside their operands
    operand: type  # what the 1 x 1 convolutions multiply
    wide: type  # how a block's expanded map is stored
    needs: frozenset[str]

    @property
    def pack(self) -> int:
        """Operands in one 32-bit lane."""
        return 4 // np.dtype(self.operand).itemsize


_AVX2 = frozenset({"avx2", "fma", "f16c"})
# numba has no float16 arrays, so uint16 holds their bits.
TARGETS = (
    CpuTarget("avx512", 32, 7, np.int16, np.uint16, _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vnni"}),
    CpuTarget("avx2", 16, 5, np.int16, np.uint16, _AVX2),
    CpuTarget("portable", 8, 7, np.float32, np.float32, frozenset()),
)


def _features() -> set[str]:
    """NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose another processor than this one."""
    listed = numba.config.CPU_FEATURES
    if listed is None:
        listed = llvmlite.binding.get_host_cpu_features().flatten() if numba.config.ENABLE_AVX else ""
    return {feature[1:] for feature in listed.split(",") if feature.startswith("+")}


TARGET = next(target for target in TARGETS if target.needs <= _features())
