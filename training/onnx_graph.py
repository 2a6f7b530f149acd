"""Writes a backbone as an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from edge_infer.errors import ModelError

OPSET = 18


def backbone_graph(backbone: torch.nn.Module, size_px: int, half_weights: bool = False) -> bytes:
    """A graph from `pixels`, uint8 (batch, 1, size, size), to `features`, float32 (batch, width).

    `half_weights` stores weights as float16, for half the file. The arithmetic stays in float32.
    """
    example = torch.zeros(2, 1, size_px, size_px, dtype=torch.uint8)
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                backbone.eval(),
                (example,),
                input_names=["pixels"],
                output_names=["features"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(f"torch cannot export this backbone to ONNX ({type(error).__name__})") from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _forget_origin(model.graph)
    _pool_in_place_of_means(model.graph)
    if half_weights:
        _store_as_half(model.graph)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter warns about its own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _forget_origin(graph: onnx.GraphProto) -> None:
    """The exporter records a stack trace for each node, with the training machine's paths."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


def _pool_in_place_of_means(graph: onnx.GraphProto) -> None:
    """ONNX Runtime pools in its blocked layout, but reorders a whole feature map for each ReduceMean."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}
    for node in graph.node:
        if node.op_type != "ReduceMean" or ranks.get(node.input[0]) != 4 or node.input[-1] not in constants:
            continue
        axes = sorted(numpy_helper.to_array(constants[node.input[-1]]) % 4)
        if axes == [2, 3] and ranks.get(node.output[0]) == 4:
            node.CopyFrom(helper.make_node("GlobalAveragePool", node.input[:1], node.output, node.name))
    used = {name for node in graph.node for name in node.input}
    for name in constants.keys() - used:
        graph.initializer.remove(constants[name])


def _store_as_half(graph: onnx.GraphProto) -> None:
    described = {value.name: value for value in graph.value_info}
    for tensor in graph.initializer:
        weights = numpy_helper.to_array(tensor)
        # Biases are a small part of the file, and a large part of the rounding error.
        if weights.dtype == np.float32 and weights.ndim > 1 and np.abs(weights).max() < 6e4:
            name, stored = tensor.name, f"{tensor.name}.half"
            tensor.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), stored))
            graph.node.insert(0, helper.make_node("Cast", [stored], [name], to=TensorProto.FLOAT))
            if name in described:
                graph.value_info.remove(described[name])
