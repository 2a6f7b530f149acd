"""Real engines from TensorRT for RTX, which builds with no GPU. They are not run here."""

import shutil
from dataclasses import replace
from unittest.mock import Mock

import onnx
import pytest

from edge_infer.backends.engines import engine_cache, find_engine
from edge_infer.backends.tensorrt_library import TensorRt
from edge_infer.errors import BackendError, EngineMissingError
from edge_infer.export.engine import _timing_cache, compile_engine
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.subspace_vote import SubspaceHead
from edge_infer.model_folder import ModelFolder
from tests.support.heads import subspace_weights
from tests.support.scans import cli, without

api = pytest.importorskip("tensorrt_rtx")


@pytest.fixture(scope="module")
def library():
    return TensorRt(api)


def build_both(path, library):
    network = ModelFolder.open(path).network()
    bare, whole = (compile_engine(network, head_inside, library, None) for head_inside in (False, True))
    assert bare.key != whole.key
    assert b"features" in bare.content
    assert (b"distances" in bare.content, b"distances" in whole.content) == (False, True)
    assert not list(engine_cache().glob("*.timings"))


def test_other_versions_keep_their_timings_for_the_next_build(library):
    config = Mock(spec_set=["create_timing_cache", "set_timing_cache"])
    config.create_timing_cache.side_effect = lambda held: Mock(serialize=lambda: held + b"timed;")
    for accepted, kept in (([True], b"timed;"), ([True], b"timed;timed;"), ([False, True], b"timed;")):
        config.set_timing_cache.side_effect = accepted  # False where they came from another card
        with _timing_cache(config, library, None):
            pass
        (path,) = engine_cache().glob("*.timings")
        assert path.read_bytes() == kept
    path.unlink()


def test_float32(model_path, library):
    build_both(model_path, library)


def test_float16_and_int8(lowered_path, library):
    build_both(lowered_path, library)


def test_every_kind_of_head_goes_into_an_engine(model_path, library):
    model = ModelFolder.open(model_path)
    network = model.network()
    background = (model.head.scorer.classes.means.mean(axis=0), model.head.scorer.classes.whitening / 2)
    for head in (
        MahalanobisHead(
            model.head.scorer.classes.means, model.head.scorer.classes.whitening, normalise=True, background=background
        ),
        SubspaceHead(*subspace_weights(3, network.head.width, 20, 6, 2)),
    ):
        content = compile_engine(replace(network, head=head), True, library, None).content
        assert all(name.encode() in content for name in head.outputs)


def test_graph_that_tensorrt_cannot_read_is_named(model_path, library):
    network, graph = ModelFolder.open(model_path).network(), onnx.load(model_path / "backbone.onnx")
    graph.graph.node[-1].op_type = "Unheard"
    with pytest.raises(BackendError, match="TensorRT cannot read this backbone"):
        compile_engine(replace(network, backbone=graph.SerializeToString()), False, library, None)


def test_export_leaves_an_engine_in_the_folder(checkpoint, tmp_path, library):
    done = cli("export", checkpoint, "--out", tmp_path / "model", "--tensorrt")
    assert "has not been run" in done.stdout
    shutil.rmtree(engine_cache())
    model, (path,) = ModelFolder.open(tmp_path / "model"), (tmp_path / "model" / "engines").glob("*.engine")
    assert find_engine(model.network(), library, None).content == path.read_bytes()
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(EngineMissingError, match="damaged"):
        find_engine(model.network(), library, None)
    model.write(tmp_path / "model", force=True)
    assert not path.exists()


def test_build_needs_neither_torch_nor_triton(model_path):
    first, second = (without(["torch", "triton"], "build", model_path) for _ in range(2))
    assert (first.returncode, "with the head inside" in first.stdout) == (0, True), first.stderr
    assert ("Building" in first.stderr, "Building" in second.stderr, second.stdout) == (True, False, first.stdout)
    assert sorted(path.name for path in model_path.iterdir()) == ["backbone.onnx", "head.safetensors", "manifest.json"]


def test_missing_tensorrt_is_found_before_the_export(checkpoint, tmp_path):
    done = without(["tensorrt", "tensorrt_rtx"], "export", checkpoint, "--out", tmp_path / "model", "--tensorrt")
    assert (done.returncode, "pip install '.[tensorrt]'" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_chest_model(xray_path, library):
    build_both(xray_path, library)
    assert b"soft" in compile_engine(ModelFolder.open(xray_path).network(), True, library, None).content
