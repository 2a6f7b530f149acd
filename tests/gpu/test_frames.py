"""Frames that are already on a GPU are prepared there, as the CPU would prepare them."""

import numpy as np
import pytest

from edge_infer.backends.gpu_preparation import GpuPreparation
from edge_infer.errors import UsageError
from edge_infer.kernels.cuda import pictures
from edge_infer.kernels.cuda.memory import DeviceArray, to_host
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.preprocess import prepare
from edge_infer.sources import Box
from edge_infer.sources.in_memory import GpuFrames, to_grey
from edge_infer.synthetic import FOUR_CHAMBERS, draw_scan

pytest.importorskip("triton")


class View:
    """Any NumPy view of a host array, over that array's copy on the GPU."""

    def __init__(self, gpu, whole, view):
        self.owner = DeviceArray.of(gpu, whole)
        address = self.owner.address + view.ctypes.data - whole.ctypes.data
        layout = {"shape": view.shape, "strides": view.strides, "data": (address, False)}
        self.__cuda_array_interface__ = self.owner.__cuda_array_interface__ | layout


def screen(height, width):
    scan = draw_scan(FOUR_CHAMBERS, np.random.default_rng(0), height, width)
    return (np.pad(scan, ((9, 20), (31, 12)))[..., None] * np.array([1, 0.8, 0.5])).astype(np.uint8)


@pytest.mark.parametrize(
    ("height", "width", "view", "color", "region"),
    [
        (301, 433, np.s_[:], "rgb", None),  # halved twice
        (90, 250, np.s_[:], "bgr", Box(20, 5, 260, 110)),  # halved along one side only
        (40, 37, np.s_[..., 1], "rgb", None),  # grey with gaps, and enlarged
        (120, 140, np.s_[::-1, ::-1, ::-1], "rgb", None),
    ],
)
def test_the_backbones_input_is_the_cpus(gpu, height, width, view, color, region):
    whole = screen(height, width)
    on_gpu = GpuFrames().grey(View(gpu, whole, whole[view]), color)
    assert isinstance(on_gpu, pictures.DevicePicture)
    ours, theirs = (prepare(grey, 64, region) for grey in (on_gpu, to_grey(np.ascontiguousarray(whole[view]), color)))
    assert ours.area.box == theirs.area.box
    assert np.abs(ours.pixels.astype(int) - theirs.pixels).max() <= 1


def test_with_no_triton_the_frame_is_fetched(gpu, monkeypatch):
    monkeypatch.setattr(pictures.Resizer, "__init__", lambda *_: __import__("no_such_triton"))
    whole = screen(20, 20)
    np.testing.assert_array_equal(GpuFrames().grey(DeviceArray.of(gpu, whole), "rgb"), to_grey(whole))


def test_a_wrong_frame_is_refused(gpu):
    with pytest.raises(UsageError, match="holds float32"):
        GpuFrames().grey(DeviceArray.of(gpu, np.zeros((4, 4), np.float32)), "rgb")


@pytest.mark.parametrize(
    ("height", "width", "change"),
    [
        (301, 433, lambda grey: grey),  # halved twice
        (40, 150, lambda grey: grey // 3 + 20),  # enlarged along one side, and dim
        (90, 90, lambda grey: 255 - (255 - grey) // 2 * (grey > 0)),  # brighter than any curve can mend
        (90, 90, lambda grey: grey // 40 + 9),  # blank
    ],
)
def test_the_graph_prepares_a_scan_as_the_host_does(gpu, height, width, change):
    grey, stream, pixels = change(to_grey(screen(height, width))), Stream(gpu), DeviceArray(gpu, (1, 1, 50, 50), "u1")
    preparation, expected = GpuPreparation(pixels, overlap=True), prepare(grey, 50)
    preparation.put(grey, expected.area)
    preparation.enqueue(stream)
    stream.synchronise()
    found = preparation.take(expected.area)
    assert found.blank == expected.blank == (np.ptp(grey) < 8)
    np.testing.assert_array_equal(found.pixels, expected.pixels)
    np.testing.assert_array_equal(to_host(pixels)[0, 0], expected.pixels)
