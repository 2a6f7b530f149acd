"""Compiles a numba kernel, and keeps it where a later process finds it quickly and never finds stale code."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target


def cached_kernel(function: Callable[..., Any], sources: Iterable[Path]) -> Any:
    """`function` may not allocate. `sources` are all the files whose code goes into it."""
    # numba names its cache's files after the function, watches only one source, and can pair a new key with old code
    # if a write is cut short. With all that decides the code in the name, a file can only hold the right code.
    text = b"".join(path.read_bytes() for path in sorted(sources))
    setting = repr((numba.__version__, numba.config.BOUNDSCHECK, cpu_target.target_context.codegen().magic_tuple()))
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(text + setting.encode()).hexdigest()[:16]}"
    dispatcher = numba.njit(nogil=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles for itself
        dispatcher._cache = _QuickCache(function)
    return dispatcher


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """numba's own, less the 0.4 s in which it first imports everything that it could compile. We link to none of it."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            load: Any = getattr(self, "_load_overload", None) or super().load_overload
            return load(signature, context)
        except Exception:  # a damaged file, which compiling again replaces
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # with a full disk, the next start compiles again
            super().save_overload(signature, result)
