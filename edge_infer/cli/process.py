"""Settings for the whole process. The command owns its process; the library leaves these to its host."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def leave_cores_to_backbone() -> None:
    """Keep BLAS and OpenCV from starting thread pools that compete with it. Call before importing NumPy."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import cv2

    cv2.setNumThreads(0)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system, only to fault it in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
