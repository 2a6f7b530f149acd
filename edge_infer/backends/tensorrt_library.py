"""Finds TensorRT, and turns its silent failures into errors."""

import importlib
import importlib.util
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from edge_infer.errors import BackendError

Result = TypeVar("Result")
_OLDEST = (10, 3)


class TensorRt:
    """TensorRT 10.3 and later, or TensorRT for RTX. Both offer the calls that are made here."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self.rtx = api.__name__ == "tensorrt_rtx"
        self.version = f"{api.__name__}-{api.__version__}"
        if not self.rtx and tuple(map(int, api.__version__.split(".")[:2])) < _OLDEST:
            raise BackendError(f"TensorRT {api.__version__} is too old; install 10.3 or later, as in JetPack 6.1")
        self._errors = errors = deque[str](maxlen=4)

        class Logger(api.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if severity in (api.ILogger.Severity.INTERNAL_ERROR, api.ILogger.Severity.ERROR):
                    errors.append(" ".join(message.split()))

        self.logger = Logger()

    def check(self, result: Result | None, action: str) -> Result:
        """A failed call returns None or False, and tells only the logger why."""
        if result is None or result is False:
            raise self._failure(action)
        self._errors.clear()
        return result

    def check_log(self, action: str) -> None:
        """For a call that has no status at all."""
        self.check(not self._errors, action)

    @contextmanager
    def trying(self, action: str) -> Iterator[None]:
        """Some of its bindings raise: TypeError for an object that could not be made, and others for a False."""
        try:
            yield
        except (RuntimeError, TypeError, ValueError) as error:
            self._errors.append(" ".join(str(error).split()))
            raise self._failure(action) from error

    def _failure(self, action: str) -> BackendError:
        causes = " ".join(self._errors)
        self._errors.clear()
        return BackendError(f"TensorRT cannot {action}" + (f" ({causes})" if causes else ""))


@cache
def load_tensorrt() -> TensorRt:
    for name in ("tensorrt", "tensorrt_rtx"):
        if importlib.util.find_spec(name):
            try:
                return TensorRt(importlib.import_module(name))
            except (ImportError, OSError) as error:
                raise BackendError(f"{name} cannot be imported ({error}); install it again") from error
    raise BackendError(
        "TensorRT is missing; in the edge-infer checkout, run: pip install '.[tensorrt]'. "
        "On a Jetson, make the virtual environment with --system-site-packages"
    )
