"""Frames that a host hands over as arrays, in its own memory or on a GPU."""

from typing import Literal

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.kernels.cuda.driver import CudaError, Gpu
from edge_infer.kernels.cuda.memory import Borrowed, CudaArray, is_on_gpu, to_host
from edge_infer.kernels.cuda.pictures import Resizer
from edge_infer.sources.frame import Grey
from edge_infer.system.gpu import gpu_errors

Color = Literal["rgb", "bgr"]
_TO_GREY = {"rgb": cv2.COLOR_RGB2GRAY, "bgr": cv2.COLOR_BGR2GRAY}


def to_grey(image: object, color: Color = "rgb") -> Picture:
    """Check a uint8 picture of shape (H, W), (H, W, 1) or (H, W, 3), and return it as (H, W)."""
    if not isinstance(image, np.ndarray):
        raise UsageError(f"the frame is a {type(image).__name__}; expected uint8 in a NumPy array, or on a GPU")
    check_frame(image.shape, image.dtype, color)
    if image.shape[2:] == (3,):
        return cv2.cvtColor(image, _TO_GREY[color])
    return image if image.ndim == 2 else image.reshape(image.shape[:2])


def check_frame(shape: tuple[int, ...], dtype: object, color: Color) -> None:
    if color not in _TO_GREY:
        raise UsageError(f"color is {color!r}; expected 'rgb' or 'bgr'")
    if dtype != np.uint8:
        raise UsageError(f"the frame holds {dtype}; expected uint8, with grey levels from 0 to 255")
    if 0 in shape or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise UsageError(f"the frame has shape {shape}; expected (H, W) or (H, W, 3)")


def grey_on_host(image: Picture | CudaArray, color: Color) -> Picture:
    """Preprocessing runs on the CPU, so a picture on a GPU is fetched."""
    if is_on_gpu(image):
        with gpu_errors():
            image = to_host(image)
    return to_grey(image, color)


class GpuFrames:
    """A frame that is on a GPU stays there, if our kernels can run on it."""

    def __init__(self) -> None:
        self._resizers: dict[Gpu, Resizer | None] = {}

    def grey(self, image: Picture | CudaArray, color: Color) -> Grey:
        if hasattr(image, "__cuda_array_interface__"):
            with gpu_errors():
                frame = Borrowed(image)
                check_frame(frame.shape, frame.dtype, color)
                if frame.span_bytes < 2**31 and (resizer := self._resizer_for(frame)):
                    return resizer.borrow(frame, bgr=color == "bgr")
        return grey_on_host(image, color)

    def _resizer_for(self, frame: Borrowed) -> Resizer | None:
        if frame.gpu not in self._resizers:
            try:
                resizer = Resizer(frame.gpu)
                resizer.borrow(frame, bgr=False).resized([(1, 1)], nearest=True)
                self._resizers[frame.gpu] = resizer
            except (ImportError, CudaError):  # no Triton, or a driver that refuses its code
                self._resizers[frame.gpu] = None
        return self._resizers[frame.gpu]
