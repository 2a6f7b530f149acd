import importlib.util
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from edge_infer import ViewClassifier
from edge_infer.kernels.cuda.driver import CudaError, open_gpu
from edge_infer.kernels.cuda.memory import DeviceArray, pinned_array, to_host
from edge_infer.kernels.cuda.streams import Event, Graph, Stream
from edge_infer.kernels.mahalanobis import MahalanobisHead, mahalanobis
from edge_infer.synthetic import FOUR_CHAMBERS, draw_scan
from edge_infer.system.machine import describe_machine
from tests.support.heads import gaussian_weights, random_features

ONLY_REAL = pytest.mark.parametrize("gpu", [pytest.param("real", marks=pytest.mark.hardware)], indirect=True)


def foreign(array, offset=0, **changes):
    """Part of `array`, as another library would describe it."""
    interface = array.__cuda_array_interface__ | {"data": (array.address + offset, False)} | changes
    return SimpleNamespace(__cuda_array_interface__=interface, owner=array)


@pytest.fixture
def head():
    return MahalanobisHead(*gaussian_weights(20, 2)[:2])


def test_graph_replays_on_new_data(gpu):
    stream, middle = Stream(gpu), DeviceArray(gpu, (5,), np.int32)
    source, copy = pinned_array(gpu, (5,), np.int32), pinned_array(gpu, (5,), np.int32)

    def enqueue():
        stream.copy(middle.address, source.ctypes.data, 20)
        stream.copy(copy.ctypes.data, middle.address, 20)

    graph, start, end = Graph(stream, enqueue), Event(gpu), Event(gpu)
    for value in (7, 9):
        source[:] = value
        start.record(stream), graph.launch(stream), end.record(stream)
        assert end.ms_since(start) > 0
        assert copy.tolist() == [value] * 5


def test_failed_capture_leaves_the_stream_usable(gpu):
    stream, attempts = Stream(gpu), iter([1, 0])
    with pytest.raises(ZeroDivisionError):
        Graph(stream, lambda: 1 / next(attempts))
    stream.synchronise()


@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[1:3, 2:7], np.s_[::-1, ::2], np.s_[:0]])
def test_pitched_and_reversed_arrays_download(gpu, part):
    whole = np.arange(40, dtype=np.int16).reshape(4, 10)
    view = whole[part]
    offset = view.ctypes.data - whole.ctypes.data
    array = foreign(DeviceArray.of(gpu, whole), offset, shape=view.shape, strides=view.strides)
    np.testing.assert_array_equal(to_host(array), view)


@pytest.mark.parametrize("version", [2, 3])
def test_work_still_queued_by_the_producer_is_waited_for(gpu, head, version):
    producer, source = Stream(gpu), pinned_array(gpu, (3, 20), np.float32)
    source[:] = random_features(3, 20)

    def arriving():
        array = DeviceArray.of(gpu, np.zeros_like(source))
        producer.copy(array.address, source.ctypes.data, source.nbytes)
        return foreign(array, version=version, stream=producer.address if version == 3 else None)

    np.testing.assert_array_equal(to_host(arriving()), source)
    distances = to_host(mahalanobis(arriving(), head).distances)
    np.testing.assert_allclose(distances, head.reference(source)["distances"], rtol=1e-4)


def test_callers_stream_unaligned_rows_and_threads(gpu, head):
    features = random_features(4, 20)
    shifted = foreign(DeviceArray.of(gpu, np.r_[np.float32(0), features.ravel()]), 4, shape=(4, 20))

    def score(_):
        stream = Stream(gpu)
        result = mahalanobis(shifted, head, stream=stream.address).distances
        assert result.__cuda_array_interface__["stream"] == stream.address
        return to_host(result)

    with ThreadPoolExecutor(3) as pool:
        for distances in pool.map(score, range(6)):
            np.testing.assert_allclose(distances, head.reference(features)["distances"], rtol=1e-4)


@pytest.mark.parametrize("dropped", ["results", "head"])
def test_what_is_dropped_while_its_work_is_queued_is_not_freed_under_it(gpu, dropped):
    rows, stream = random_features(4, 20), Stream(gpu)
    head, features = MahalanobisHead(*gaussian_weights(20, 2)[:2]), DeviceArray.of(gpu, rows)
    expected = head.reference(rows)["distances"]
    if dropped == "results":
        mahalanobis(features, head, stream=stream.address)
    found = mahalanobis(features, head, stream=stream.address)
    if dropped == "head":
        del head
    np.testing.assert_allclose(to_host(found.distances), expected, rtol=1e-4)


def test_unusable_features_are_refused(gpu, head):
    features = DeviceArray.of(gpu, random_features(4, 20))
    for cause, array in {
        "not on a GPU": random_features(4, 20),
        r"expected \(batch, 20\)": foreign(features, shape=(8, 10)),
        "hold int32": foreign(features, typestr="<i4"),
        "make them contiguous": foreign(features, strides=(4, 16)),
        "has a mask": foreign(features, mask=features),
    }.items():
        with pytest.raises(ValueError, match=cause):
            mahalanobis(array, head)


def test_frame_on_the_gpu_gives_the_same_result(gpu):
    frame = np.dstack([draw_scan(FOUR_CHAMBERS, np.random.default_rng(0))] * 3)
    with ViewClassifier.load(backend="onnxruntime") as model:
        assert model.predict(DeviceArray.of(gpu, frame)).score == model.predict(frame).score


def test_machine_lists_the_gpu(gpu):
    assert describe_machine()["gpus"][0]["name"] == gpu.name != ""


def test_failed_call_names_itself_and_nothing_leaks(simulated):
    head, features = MahalanobisHead(np.ones((2, 8)), np.eye(8)), DeviceArray.of(open_gpu(0), random_features(9, 8))
    for batch in range(1, 8):
        mahalanobis(foreign(features, shape=(batch, 8)), head)
    assert simulated.calls["cuModuleLoadData"] - simulated.calls["cuModuleUnload"] == 2 * 4, "four programs are kept"
    simulated.failing = {"cuMemAlloc"}
    with pytest.raises(CudaError, match=r"cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY \(out of memory\)"):
        mahalanobis(features, head)
    del head, features
    assert not simulated.alive


@ONLY_REAL
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_arrays_of_other_libraries(gpu, library):
    other = pytest.importorskip(library)
    wrap = (lambda array: other.as_tensor(array, device="cuda")) if library == "torch" else other.asarray
    means, whitening, draw = gaussian_weights(20, 2)
    head, features = MahalanobisHead(wrap(means), wrap(whitening)), draw(5)
    distances = wrap(mahalanobis(wrap(features), head).distances).tolist()
    np.testing.assert_allclose(distances, head.reference(features)["distances"], rtol=1e-4)


@ONLY_REAL
@pytest.mark.skipif(not importlib.util.find_spec("pycuda"), reason="needs pycuda")
def test_pycuda_example(gpu, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["pycuda_host.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pycuda_host.py"), run_name="__main__")
    assert "nearest classes: [0 1 2]" in capsys.readouterr().out
