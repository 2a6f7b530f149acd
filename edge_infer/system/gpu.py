"""Where the device layer's errors become the runtime's."""

from collections.abc import Iterator
from contextlib import contextmanager

from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import CudaError


@contextmanager
def gpu_errors() -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        raise BackendError(str(error)) from error
