"""The graph reader, and the `native` backend around the kernels."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
import torch
from pydicom.examples import get_path

from edge_infer import ViewClassifier, open_video
from edge_infer.backends import load_backend
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.errors import BackendError
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.export.precision import lower_precision
from edge_infer.kernels.mbconv import reference
from edge_infer.kernels.mbconv.cpu import targets
from edge_infer.kernels.mbconv.cpu.runner import CpuBackbone
from edge_infer.model_folder import ModelFolder
from edge_infer.model_folder.heads import HEADS
from edge_infer.preprocess import prepare
from edge_infer.training.fewshot.network import Encoder
from edge_infer.training.onnx_graph import backbone_graph
from edge_infer.training.recipe import FewShotRecipe
from tests.support.backbones import error, hard_pictures
from tests.support.scans import command, cut


@pytest.mark.parametrize(("name", "blocks"), [("b0", 16), ("b3", 26), ("b7", 55)])
def test_the_family_is_read_and_run(name, blocks):
    graph, pictures = untrained_efficientnet(name, 45), hard_pictures(45)[:2]
    backbone, expected = read_efficientnet(graph), OnnxSession(graph, 1)(pictures[:, None])
    assert len(backbone.blocks) == blocks
    assert error(reference.features(backbone, pictures), expected) < 1e-4
    assert error(CpuBackbone(backbone, 2)(pictures), expected) < 0.005


def test_a_tf_variant_with_a_classifier_and_centring_is_read_as_torch_runs_it():
    torch.manual_seed(0)
    encoder = Encoder(FewShotRecipe(backbone="tf_efficientnet_b0", size_px=44, features=12, centred=True), False)
    pixels = torch.from_numpy(hard_pictures(44))[:, None]
    with torch.no_grad():
        for module in encoder.modules():
            module.momentum = 1.0  # batch norm takes these pictures' statistics, so that values stay near 1
        encoder.train()(torch.randint(256, (16, 1, 44, 44)))
        encoder.centre.normal_(0, 0.1)
        expected = encoder.eval()(pixels[:1]).numpy()
    backbone = read_efficientnet(backbone_graph(encoder, 44))
    assert (backbone.stem.before, backbone.stem.after, backbone.width) == (0, 1, 12)
    assert error(reference.features(backbone, pixels[:1, 0].numpy()), expected) < 1e-3


def rewired(graph):
    next(node for node in graph.node if node.op_type == "Add").input[1] = graph.node[5].output[0]


def dilated(graph):
    graph.node[6].attribute.append(onnx.helper.make_attribute("dilations", [2, 2]))


def with_relu(graph):
    graph.node[4].op_type = "Relu"


@pytest.mark.parametrize(("change", "reason"), [(rewired, "another Add"), (dilated, "dilations"), (with_relu, "Relu")])
def test_a_graph_that_differs_in_one_node_is_declined(change, reason):
    model = onnx.load_from_string(untrained_efficientnet("b0", 32))
    change(model.graph)
    with pytest.raises(BackendError, match=reason):
        read_efficientnet(model.SerializeToString())


def test_a_lowered_graph_is_declined():
    with pytest.raises(BackendError, match="exported in fp32"):
        read_efficientnet(lower_precision(untrained_efficientnet("b0", 32), "fp16", hard_pictures(32)))


def test_auto_goes_on_from_another_backbone_and_a_name_does_not(model_path):
    with ViewClassifier.load(model_path) as model:
        assert model.backend != "native"
    with pytest.raises(BackendError, match="backend native: it runs only EfficientNets"):
        ViewClassifier.load(model_path, "native")


def test_auto_leaves_the_portable_version_alone(monkeypatch):
    monkeypatch.setattr(targets, "TARGET", targets.TARGETS[-1])
    backend = load_backend(ModelFolder.open(None).network())
    assert backend.name != "native"


@pytest.mark.parametrize("task", ["views", "xray"])
def test_the_starters_give_what_onnx_runtime_gives(task):
    model = ModelFolder.open(HEADS[task].STARTER)
    size, network = model.manifest.preprocessing.size_px, model.network(features=True)
    frames = [prepare(frame.image, size, frame.region).pixels for frame in open_video(get_path("ybr_color"))][::6]
    pictures = np.concatenate([frames, model.probes, hard_pictures(size)[1:3]])
    ours, theirs = (load_backend(network, name, 2).infer(pictures) for name in ("native", "onnxruntime"))
    assert error(ours["embedding"], theirs["embedding"]) < 0.01
    np.testing.assert_allclose(ours["distances"], theirs["distances"], rtol=0.02)
    with_its_own_whitening = load_backend(model.network(), "native", 2).infer(pictures)
    np.testing.assert_allclose(with_its_own_whitening["distances"], ours["distances"], rtol=1e-4)


def test_a_frame_allocates_no_map():
    model = ModelFolder.open(None)
    backend = load_backend(model.network(), "native", 2)
    tracemalloc.start()
    backend.infer(model.probes[:1])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 30_000


def test_only_the_first_run_compiles_and_it_says_so(tmp_path):
    line = command("run", get_path("rgb_color"), "--backend", "native")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def compiles():
        return (
            "Compiling the CPU"
            in subprocess.run(line, env=environment, capture_output=True, text=True, check=True).stderr
        )

    assert [compiles(), compiles()] == [True, False]
    for path in tmp_path.rglob("*.nb[ic]"):
        cut(path)
    assert [compiles(), compiles()] == [True, False], "a damaged cache mends itself"


def test_after_a_fork_and_after_the_main_thread_has_returned():
    script = """
import os, threading
from edge_infer.backends import load_backend
from edge_infer.model_folder import ModelFolder
model = ModelFolder.open(None)
backend = load_backend(model.network(), "native", 2)
run = lambda: backend.infer(model.probes)["distances"].tolist()
expected = run()
if not os.fork():
    os._exit(int(run() != expected or threading.active_count() != 2))
print(os.wait()[1])
threading.Thread(target=lambda: (threading.main_thread().join(), print(run() == expected))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "0\nTrue\n"
