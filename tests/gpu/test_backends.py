"""The GPU backends, against the CPU's."""

import gc
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from edge_infer import ViewClassifier
from edge_infer.archive import Job
from edge_infer.backends import Network, engines, gpu_preparation, load_backend, tensorrt
from edge_infer.backends.base import Scan
from edge_infer.backends.cuda_graph import CudaGraphBackend
from edge_infer.backends.tensorrt_library import TensorRt, load_tensorrt
from edge_infer.cli.loading import describe_backend, load_job
from edge_infer.errors import BackendError, EngineMissingError
from edge_infer.export import build
from edge_infer.export.stand_in import write_stand_in
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Graph
from edge_infer.kernels.head import JoinedHead
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.onnx_builder import FLOAT, UINT8, GraphBuilder
from edge_infer.kernels.plan import Buffer, Launch, Plan
from edge_infer.kernels.subspace_vote import SubspaceHead
from edge_infer.model_folder import ModelFolder
from edge_infer.preprocess import ScanArea, prepare_area
from edge_infer.sources import Box
from edge_infer.synthetic import draw_probes
from edge_infer.system import cache
from tests.support import simulated_tensorrt
from tests.support.heads import gaussian_weights, subspace_weights

triton = pytest.importorskip("triton")
tl = triton.language
ONLY_SIMULATED = pytest.mark.parametrize("gpu", ["simulated"], indirect=True)


@triton.jit
def _widen(pixels, features):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(features + at, tl.load(pixels + at).to(tl.float32) / 64)


class PixelsAsFeatures(CudaGraphBackend):
    """Runs all of the `tensorrt` backend but the engine, on a GPU that has no TensorRT."""

    def __init__(self, network, gpu):
        self._start(network, 1, gpu, head_inside=False)

    def _bind_backbone(self, stream, pixels, results):
        addresses = {Buffer(array.shape, array.dtype): array.address for array in (pixels, results["features"])}
        launch = Launch(_widen, pixels.shape[0], tuple(addresses), {}, 1)
        program = Program(stream.gpu, Plan([launch], {}), addresses)
        return lambda: program.enqueue(stream, addresses)


def pictures(count):
    return np.random.default_rng(count).integers(0, 256, (count, 8, 8), np.uint8)


def tiny_network(head):
    probes = pictures(3)
    scores = head.reference(probes.reshape(3, 64) / 64)["distances"].min(axis=1)
    return Network(b"", head, probes, scores.tolist())


@pytest.mark.parametrize("streams", [1, 2])
def test_any_batch_from_any_thread(gpu, streams, monkeypatch):
    monkeypatch.setattr(PixelsAsFeatures, "stream_count", streams)
    head = MahalanobisHead(*gaussian_weights(64, 3)[:2])
    backend = PixelsAsFeatures(tiny_network(head), gpu)
    batches = [pictures(count) for count in (1, 3, 1, 131, 4)]  # padded, reused, and in three parts
    with ThreadPoolExecutor(2) as pool:
        for batch, outputs in zip(batches, list(pool.map(backend.infer, batches)), strict=True):
            expected = head.reference(batch.reshape(-1, 64) / 64)["distances"]
            np.testing.assert_allclose(outputs["distances"], expected, rtol=1e-4)


def test_another_head_needs_no_other_backend(gpu):
    gate, vote = MahalanobisHead(*gaussian_weights(64, 1)[:2]), SubspaceHead(*subspace_weights(3, 64, 20, 6, 2))
    head, batch = JoinedHead(gate, vote), pictures(2)
    outputs = PixelsAsFeatures(tiny_network(head), gpu).infer(batch)
    assert [*outputs] == ["distances", "soft", "hard"]
    for name, expected in head.reference(batch.reshape(-1, 64) / 64).items():
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-4)


def test_each_batch_size_must_reproduce_the_probes(gpu):
    network = tiny_network(MahalanobisHead(*gaussian_weights(64, 3)[:2]))
    backend = PixelsAsFeatures(replace(network, probe_scores=[*network.probe_scores[:2], 1.0]), gpu)
    for _ in range(2):
        with pytest.raises(BackendError, match="where the model expects 1, so"):
            backend.infer(pictures(2))


def test_the_likely_area_is_run_meanwhile_and_only_a_wrong_one_runs_again(gpu, monkeypatch):
    backend = PixelsAsFeatures(tiny_network(MahalanobisHead(*gaussian_weights(64, 3)[:2])), gpu)
    backend.ready_for_scans()
    image, events = np.random.default_rng(0).integers(0, 200, (40, 60), np.uint8), []
    left, right = ScanArea(Box(0, 0, 30, 40), None), ScanArea(Box(25, 3, 60, 40), None)
    launch = Graph.launch
    monkeypatch.setattr(Graph, "launch", lambda *arguments: events.append("launch") or launch(*arguments))
    for likely, order in ((None, "search launch"), (right, "launch search"), (left, "launch search launch")):
        events.clear()
        prepared, outputs = backend.infer_scan(Scan(image, lambda: events.append("search") or right, likely), 8)
        assert events == order.split()
        np.testing.assert_array_equal(prepared.pixels, prepare_area(image, 8, right).pixels)
        np.testing.assert_array_equal(outputs["distances"], backend.infer(prepared.pixels[None])["distances"])


@ONLY_SIMULATED
def test_a_gpu_that_prepares_wrongly_leaves_that_to_the_host(gpu, monkeypatch, caplog):
    monkeypatch.setattr(gpu_preparation, "halve", lambda *_: np.zeros((8, 8), np.uint8))
    backend = PixelsAsFeatures(tiny_network(MahalanobisHead(*gaussian_weights(64, 3)[:2])), gpu)
    image, area = pictures(1)[0], ScanArea(Box(0, 0, 8, 8), None)
    prepared, _ = backend.infer_scan(Scan(image, lambda: area), 8)
    np.testing.assert_array_equal(prepared.pixels, prepare_area(image, 8, area).pixels)
    assert "the CPU will prepare frames" in caplog.text


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """A backbone of one layer, with few features, since the interpreter is slow."""
    graph = GraphBuilder()
    pixels = graph.apply("Cast", graph.input("pixels", (1, 32, 32), UINT8), to=FLOAT)
    maps = graph.apply("Conv", pixels, graph.constant(np.random.default_rng(0).normal(size=(12, 1, 32, 32))))
    graph.output("features", graph.apply("Flatten", maps), 12)
    with patch("edge_infer.export.stand_in.untrained_efficientnet", return_value=graph.serialise()):
        write_stand_in(folder := tmp_path_factory.mktemp("stand-in") / "model", "b0", size_px=32)
    return folder


@pytest.fixture(params=["tensorrt", "tensorrt_rtx"])
def library(request, gpu, monkeypatch):
    real = pytest.importorskip("tensorrt_rtx" if gpu.name == "Simulated GPU" else request.param)
    if gpu.name == "Simulated GPU":
        real = simulated_tensorrt.simulate(real, request.getfixturevalue("simulated"), request.param)
        monkeypatch.setattr(build, "compile_engine", simulated_tensorrt.compile_engine)
    chosen = TensorRt(real) if gpu.name == "Simulated GPU" or real is not load_tensorrt().api else load_tensorrt()
    for module in (build, tensorrt):
        monkeypatch.setattr(module, "load_tensorrt", lambda: chosen)
    return chosen


@pytest.fixture
def without_triton(monkeypatch):
    for module in (build, engines):
        monkeypatch.setattr(module, "fused_head_obstacle", lambda *_: "Triton is not installed")


@pytest.mark.parametrize("head_inside", [False, True])
def test_tensorrt_decides_as_the_cpu_does(library, stand_in, head_inside, request):
    if head_inside:
        request.getfixturevalue("without_triton")
    assert build.build(stand_in).head_inside == head_inside
    network = ModelFolder.open(stand_in).network()
    backend, batch = load_backend(network), draw_probes(32)[[2, 0]]
    assert (backend.name, backend.passed_over) == ("tensorrt", {})
    expected = load_backend(network, "onnxruntime").infer(batch)["distances"]
    np.testing.assert_allclose(backend.infer(batch)["distances"], expected, rtol=1e-3)


@ONLY_SIMULATED
def test_only_the_command_builds_a_missing_or_damaged_engine(library, stand_in, without_triton, capsys):
    with pytest.raises(EngineMissingError, match=f"has not been built; run: edge-infer build {stand_in}"):
        ViewClassifier.load(stand_in, "tensorrt")
    assert f"edge-infer build {stand_in}" in describe_backend(load_job(Job(ModelFolder.open(stand_in), "auto")))
    assert not cache.cache_folder().exists()

    assert load_job(Job(ModelFolder.open(stand_in), "tensorrt")).backend == "tensorrt"
    assert "one is built first" in capsys.readouterr().err
    (engine,) = engines.engine_cache().glob("*.engine")
    engine.write_bytes(engine.read_bytes()[:-1])
    with pytest.raises(EngineMissingError, match="damaged, or were built for another set-up"):
        ViewClassifier.load(stand_in, "tensorrt")
    assert load_job(Job(ModelFolder.open(stand_in), "tensorrt")).backend == "tensorrt"
    library.api.complaint = "Error Code 1: Serialization (Version tag does not match)"
    with pytest.raises(EngineMissingError, match="stale"):
        ViewClassifier.load(stand_in, "tensorrt")
    library.api.complaint = "Error Code 1: Cuda Runtime (CUDA driver version is insufficient for CUDA runtime version)"
    with pytest.raises(BackendError, match="driver version is insufficient") as refusal:
        ViewClassifier.load(stand_in, "tensorrt")
    assert not isinstance(refusal.value, EngineMissingError)
    assert "stale" not in str(refusal.value)


@ONLY_SIMULATED
def test_engine_in_the_model_folder_serves_only_its_own_version(library, stand_in, without_triton, tmp_path):
    model = shutil.copytree(stand_in, tmp_path / "model")
    assert build.build(model, in_model_folder=True).path.parent == model / "engines"
    shutil.rmtree(cache.cache_folder())
    assert ViewClassifier.load(model).backend == "tensorrt"
    library.version += ".1"
    assert "another set-up" in ViewClassifier.load(model).passed_over["tensorrt"]


@ONLY_SIMULATED
def test_engine_that_returns_zeros_is_neither_used_nor_kept(library, stand_in, without_triton):
    build.build(stand_in)
    library.api.gain = 0.0
    assert "scores a probe 0" in ViewClassifier.load(stand_in).passed_over["tensorrt"]
    with pytest.raises(BackendError, match="scores a probe 0"):
        build.build(stand_in)
    assert not list(engines.engine_cache().glob("*.engine"))


@ONLY_SIMULATED
def test_build_counts_changed_decisions(library, stand_in, without_triton, tmp_path):
    image = pytest.importorskip("PIL.Image")
    image.fromarray(draw_probes(64)[0]).save(still := tmp_path / "scan.png")
    folder = ModelFolder.open(stand_in)
    with ViewClassifier.load(stand_in, "onnxruntime") as model:
        scorer = replace(folder.manifest.scorer, threshold=1.01 * model.classify(still).score, temperature=1e-6)
    replace(folder, manifest=replace(folder.manifest, scorer=scorer)).write(tmp_path / "model")

    found = build.build(tmp_path / "model", [still, tmp_path / "gone.avi"]).comparison
    assert (found.frames, found.changed, [error.cause for error in found.errors]) == (1, 0, ["does not exist"])
    library.api.gain = 1.03  # within the probes' tolerance
    with pytest.raises(BackendError, match="changes 1 of 1 decisions"):
        build.build(tmp_path / "model", [still])
    assert not list(engines.engine_cache().glob("*.engine"))


@ONLY_SIMULATED
def test_a_frame_is_one_graph_launch_and_close_frees_everything(library, stand_in, simulated):
    build.build(stand_in)
    gc.collect()
    with ViewClassifier.load(stand_in, "tensorrt") as model:
        simulated.calls.clear()
        model.predict(draw_probes(64)[0])
        assert {name: count for name, count in simulated.calls.items() if "cuCtx" not in name} == {
            "cuGraphLaunch": 1,
            "cuStreamSynchronize": 1,
        }
    assert not simulated.alive


def test_onnxruntime_cuda_runs_or_names_the_swap(gpu, stand_in):
    network, batch = ModelFolder.open(stand_in).network(), draw_probes(32)
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        with pytest.raises(BackendError, match="pip install 'onnxruntime-gpu"):
            load_backend(network, "onnxruntime-cuda")
    elif gpu.name != "Simulated GPU":
        outputs = (load_backend(network, name).infer(batch) for name in ("onnxruntime-cuda", "onnxruntime"))
        np.testing.assert_allclose(*(each["distances"] for each in outputs), rtol=1e-3)
