"""Lowers a float32 graph's precision, with casts or with Q/DQ nodes. Needs no torch.

TensorRT takes a strongly typed graph's types as they are, so the graph alone decides what runs in which precision.
The pixels' normalisation and the features stay float32, and so does the head, which is no part of this graph.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from edge_infer.arrays import Floats, Picture
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.errors import ModelError, UsageError
from edge_infer.system.cores import usable_cores

PRECISIONS = ("fp32", "fp16", "int8")
# Half of float16's range, since frames that were not seen here can reach further.
_LARGEST_HALF = 32_752.0
_PRODUCTS = {"Conv", "Gemm", "MatMul"}
# These run in float16 once an input does. All others, such as norms and powers, keep float32.
_FOLLOWERS = {
    *("Add", "Sub", "Mul", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("MaxPool", "AveragePool", "GlobalAveragePool"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice", "Pad", "Identity"),
}
_HALF_QDQ_OPSET = 19  # the first whose Q/DQ nodes take float16


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise UsageError(f"the precision is {precision!r}; expected one of {', '.join(PRECISIONS)}")


def lower_precision(graph: bytes, precision: str, pictures: Iterable[Picture]) -> bytes:
    """`graph` in float16, or with its wide convolutions in INT8 and the rest in float16.

    `pictures` (size, size) show how far each value reaches. Raises ModelError if one would overflow float16.
    """
    check_precision(precision)
    if precision == "fp32":
        return graph
    model = onnx.load_from_string(graph)
    _widen_stored_weights(model.graph)
    model = onnx.shape_inference.infer_shapes(model)
    rewriter = _Rewriter(model.graph, _measure_ranges(model, pictures), int8=precision == "int8")
    rewriter.rewrite()
    if precision == "int8":
        if not rewriter.quantised:
            raise ModelError("this backbone has no convolution that INT8 would serve; export it as fp16")
        next(entry for entry in model.opset_import if entry.domain in ("", "ai.onnx")).version = _HALF_QDQ_OPSET
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = " ".join(str(error).split())
        raise ModelError(f"this backbone has no {precision} form ({cause}); export it as fp32") from error
    return bytes(model.SerializeToString())


def _widen_stored_weights(graph: onnx.GraphProto) -> None:
    """Undo `--half-weights`, so that every weight is a float32 initializer."""
    stored = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    for node in [node for node in graph.node if node.op_type == "Cast" and node.input[0] in stored]:
        tensor = stored[node.input[0]]
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), node.output[0]))
        graph.node.remove(node)


def _measure_ranges(model: onnx.ModelProto, pictures: Iterable[Picture]) -> dict[str, Floats]:
    """The largest magnitude of every float32 value: for each channel if it is a feature map."""
    watched = onnx.ModelProto()
    watched.CopyFrom(model)
    made = {name for node in model.graph.node for name in node.output} - {model.graph.output[0].name}
    watched.graph.output.extend(
        value
        for value in model.graph.value_info
        if value.name in made and value.type.tensor_type.elem_type == TensorProto.FLOAT
    )
    session = OnnxSession(watched.SerializeToString(), usable_cores())
    amax: dict[str, Floats] = {}
    for picture in pictures:
        for name, value in session.outputs(picture[None, None]).items():
            largest = np.abs(value).max(axis=(0, 2, 3) if value.ndim == 4 else None, initial=0)
            amax[name] = np.maximum(amax.get(name, 0), largest)
    return amax


class _Rewriter:
    """Walks the nodes in order, and gives each its inputs in the type in which it runs."""

    def __init__(self, graph: onnx.GraphProto, amax: dict[str, Floats], int8: bool) -> None:
        self._graph, self._amax, self._int8 = graph, amax, int8
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
        floats = [*amax, *(name for name, array in self._constants.items() if array.dtype == np.float32)]
        self._is_half = dict.fromkeys(floats, False)
        self._nodes: list[onnx.NodeProto] = []
        self._made: set[str] = set()
        self.quantised = 0

    def rewrite(self) -> None:
        output = self._graph.output[0].name
        for original in self._graph.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            follows = node.op_type in _FOLLOWERS and any(self._is_half.get(name) for name in node.input)
            half = node.op_type in _PRODUCTS or follows
            if self._int8 and self._is_wide_convolution(node):
                node.input[:2] = self._quantise(node.input[0], node.input[1], node.output[0])
            node.input[:] = [self._convert(name, half) for name in node.input]
            self._nodes.append(node)
            for at, name in enumerate(node.output):
                if half and name in self._is_half:
                    _check_fits(f"the output of {node.op_type} {node.name or name}", self._amax[name])
                    self._is_half[name] = True
                    if name == output:
                        node.output[at] = f"{name}.fp16"
                        self._add("Cast", [node.output[at]], name, to=TensorProto.FLOAT)
        used = {name for node in self._nodes for name in node.input}
        for field in ("node", "initializer", "value_info"):
            self._graph.ClearField(field)
        self._graph.node.extend(self._nodes)
        self._graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in self._constants.items() if name in used
        )

    def _convert(self, name: str, half: bool) -> str:
        if self._is_half.get(name, half) == half:
            return name
        converted = f"{name}.{'fp16' if half else 'fp32'}"
        if name in self._constants:
            _check_fits(f"the weight {name}", self._constants[name])
            return self._constant(converted, self._constants[name].astype(np.float16))
        if half:
            _check_fits(f"the value {name}", self._amax[name])
        return self._add("Cast", [name], converted, to=TensorProto.FLOAT16 if half else TensorProto.FLOAT)

    def _is_wide_convolution(self, node: onnx.NodeProto) -> bool:
        """Where the arithmetic is. The stem, depthwise layers and gates hold little of it, and round badly."""
        if node.op_type != "Conv" or (weight := self._constants.get(node.input[1])) is None or weight.ndim != 4:
            return False
        grouped = any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)
        on_one_pixel = [axis.dim_value for axis in self._shapes.get(node.input[0], ())][2:] == [1, 1]
        return weight.shape[1] >= 16 and not grouped and not on_one_pixel

    def _quantise(self, source: str, weight_name: str, prefix: str) -> list[str]:
        """Symmetric, with a scale for the whole input and one for each filter, as TensorRT wants.

        Channels differ widely in range, so half of that spread first moves into the weights (Xiao et al. 2023).
        """
        weight, amax = self._constants[weight_name], self._amax[source]
        amax, columns = (np.maximum(v, 1e-3 * v.max() + 1e-12) for v in (amax, np.abs(weight).max(axis=(0, 2, 3))))
        gains = np.sqrt(columns / amax)
        gains = (gains / np.median(gains)).astype(np.float16)[None, :, None, None]
        weight = weight / gains
        step = self._constant(f"{prefix}.step", _half_step((amax * gains.ravel()).max()))
        zero = self._constant("int8.zero", np.zeros((), np.int8))
        value = self._add(
            "Mul", [self._convert(source, True), self._constant(f"{prefix}.gains", gains)], f"{prefix}.in"
        )
        value = self._add("QuantizeLinear", [value, step, zero], f"{prefix}.in.int8")
        value = self._add("DequantizeLinear", [value, step, zero], f"{prefix}.in.rounded")

        steps = _half_step(np.abs(weight).max(axis=(1, 2, 3)))
        levels = np.rint(weight / steps[:, None, None, None]).clip(-127, 127).astype(np.int8)
        parts = {"levels": levels, "steps": steps, "zeros": np.zeros(len(steps), np.int8)}
        stored = [self._constant(f"{prefix}.weight.{part}", array) for part, array in parts.items()]
        self.quantised += 1
        return [value, self._add("DequantizeLinear", stored, f"{prefix}.weight", axis=0)]

    def _constant(self, name: str, array: NDArray[Any]) -> str:
        self._constants[name] = array
        return name

    def _add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        if output not in self._made:
            self._made.add(output)
            self._nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output


def _half_step(amax: Floats) -> NDArray[np.float16]:
    return np.asarray(np.maximum(amax / 127, np.finfo(np.float16).smallest_normal), np.float16)


def _check_fits(what: str, values: Floats) -> None:
    """ONNX Runtime computes float16 graphs in float32 on a CPU, so it would hide an overflow that a GPU shows."""
    if not (largest := np.abs(values).max(initial=0)) <= _LARGEST_HALF:
        raise ModelError(f"{what} reaches {largest:.3g}, which is too large for float16; export the model as fp32")
