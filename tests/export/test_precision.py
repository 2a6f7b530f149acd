from collections import Counter

import numpy as np
import onnx
import pytest
import timm
from sklearn.metrics import roc_auc_score
from torch import nn

from edge_infer import ViewClassifier
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.errors import ModelError
from edge_infer.export import pipeline, views
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.export.margin import Scored, check_margin
from edge_infer.export.precision import lower_precision
from edge_infer.kernels.onnx_builder import GraphBuilder
from edge_infer.model_folder import ModelFolder
from edge_infer.scorers import DecisionRule
from edge_infer.synthetic import draw_probes
from edge_infer.training.network import Backbone
from edge_infer.training.onnx_graph import backbone_graph
from tests.support.scans import scan

HALF = onnx.TensorProto.FLOAT16


def test_lower_precision_is_fitted_again_and_reported(lowered_path, model_path):
    lowered, exact = ModelFolder.open(lowered_path), ModelFolder.open(model_path)
    name, cost = lowered.manifest.precision, lowered.manifest.provenance["precision"]
    assert name == lowered_path.name
    assert not np.array_equal(lowered.head.scorer.classes.means, exact.head.scorer.classes.means)
    assert lowered.manifest.scorer.threshold != exact.manifest.scorer.threshold
    assert cost["accuracy"][name] > 0.9
    assert cost["auroc"][name] > 0.9
    assert (cost["unknowns"], cost["decisions_changed"] <= 0.05 * cost["frames"]) == ("labelled", True)
    with ViewClassifier.load(lowered_path, "onnxruntime") as model:
        assert [model.predict(scan(shape)).view for shape in ("four", "two", "other")] == ["four", "two", None]


def test_the_graph_itself_holds_the_precision(lowered_path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(lowered_path / "backbone.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    assert {types[node.output[0]] for node in graph.node if node.op_type == "Conv"} == {HALF}
    assert graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    counts = Counter(node.op_type for node in graph.node)
    assert counts["Cast"] == 3, "from uint8, into float16 after the normalisation, and back at the end"
    assert counts["DequantizeLinear"] == 2 * counts["QuantizeLinear"]
    assert (counts["QuantizeLinear"] > 0) == (lowered_path.name == "int8")


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_other_families_keep_their_features(name):
    graph, probes = backbone_graph(Backbone(name, 64, pretrained=False), 64, half_weights=True), draw_probes(64)
    exact, half = (OnnxSession(each, 1)(probes[:, None]) for each in (graph, lower_precision(graph, "fp16", probes)))
    assert 0 < np.linalg.norm(half - exact) < 0.01 * np.linalg.norm(exact)


def test_overflow_that_a_cpu_would_hide_is_refused(model_path):
    model = onnx.load(model_path / "backbone.onnx")
    stem = next(tensor for tensor in model.graph.initializer if list(tensor.dims)[1:] == [1, 3, 3])
    stem.CopyFrom(onnx.numpy_helper.from_array(np.full(stem.dims, 1e4, np.float32), stem.name))
    with pytest.raises(ModelError, match=r"the output of Conv \S+ reaches 9e\+04, which is too large for float16"):
        lower_precision(model.SerializeToString(), "fp16", draw_probes(64))


def test_model_that_lost_too_much_is_not_written(checkpoint, model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "backbone_graph", lambda *_: (model_path / "backbone.onnx").read_bytes())
    noisy = GraphBuilder((model_path / "backbone.onnx").read_bytes())
    noise = noisy.apply("Sin", noisy.apply("Mul", noisy.take_output(), noisy.constant(np.array(1e4))))
    noisy.output("noise", noise, ModelFolder.open(model_path).head.scorer.classes.means.shape[1])
    monkeypatch.setattr(pipeline, "lower_precision", lambda *_: noisy.serialise())
    with pytest.raises(
        ModelError, match=r"int8 rounds this backbone too coarsely: accuracy fell from .* --precision fp16"
    ):
        views.export_views(checkpoint, tmp_path / "model", precision="int8")
    assert not list(tmp_path.iterdir())


def scored(known, targets, unknown, threshold):
    return Scored(known, known.argmin(axis=1), targets, unknown, DecisionRule(threshold, 1.0))


def test_margin_names_each_loss():
    rng = np.random.default_rng(0)
    known, unknown = rng.integers(0, 9, (200, 2)).astype(float), rng.integers(4, 15, (50, 2)).astype(float)
    targets = known.argmin(axis=1)
    exact = scored(known, targets, unknown, 5.0)
    expected = roc_auc_score([0] * 200 + [1] * 50, np.r_[known, unknown].min(axis=1))
    assert check_margin(exact, exact, "fp16", 0)["auroc"]["fp16"] == pytest.approx(expected)
    for lowered, cause in (
        ((known[:, ::-1], targets, unknown, 5.0), "accuracy fell from 1.000"),
        ((known, targets, unknown - 2, 5.0), "AUROC fell"),
        ((known, targets, unknown, 2.0), r"coarsely: \d+ of 250 decisions changed"),
    ):
        with pytest.raises(ModelError, match=cause):
            check_margin(exact, scored(*lowered), "fp16", 0.01)


@pytest.mark.parametrize("name", ["b0", "b3", "b7"])
def test_untrained_efficientnet_has_timms_layers_and_tame_values(name):
    graph = untrained_efficientnet(name, 64)
    model = onnx.load_from_string(graph).graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.initializer}
    ours = [
        (shapes[node.input[1]], tuple(onnx.helper.get_node_attr_value(node, "strides")))
        for node in model.node
        if node.op_type == "Conv"
    ]
    layers = timm.create_model(f"efficientnet_{name}", in_chans=1).modules()
    assert ours == [(tuple(layer.weight.shape), layer.stride) for layer in layers if isinstance(layer, nn.Conv2d)]
    assert 0.01 < OnnxSession(graph, 1)(draw_probes(64)[:, None]).std() < 100
