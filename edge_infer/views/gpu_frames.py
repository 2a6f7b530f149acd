"""Takes in a host's frames. One that is on a GPU stays there, if our kernels can run on it."""

from edge_infer.arrays import Picture
from edge_infer.backends.base import gpu_errors
from edge_infer.kernels.cuda.driver import CudaError, Gpu
from edge_infer.kernels.cuda.memory import Borrowed, CudaArray
from edge_infer.kernels.cuda.pictures import Resizer
from edge_infer.loaded_model import grey_on_host
from edge_infer.preprocess import Color, check_frame
from edge_infer.resize import Grey


class GpuFrames:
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
