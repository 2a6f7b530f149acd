"""Reads an exported EfficientNet graph into the description that the fused backbones run."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from edge_infer.errors import BackendError
from edge_infer.kernels.mbconv import Block, Dense, EfficientNet, Spatial
from edge_infer.kernels.onnx_builder import FLOAT, schema

_INT64, _HALF = 7, 10  # ONNX's numbers for these types
_TYPES = {FLOAT: "<f4", _INT64: "<i8", _HALF: "<f2"}


def read_efficientnet(graph: bytes, half_allowed: bool = False) -> EfficientNet:
    """Raises BackendError, with the reason, for any graph that it does not understand node for node.

    With `half_allowed`, a graph that was lowered to float16 is read as if it had no casts.
    """
    try:
        return _Reader(schema().ModelProto.FromString(graph).graph, half_allowed).backbone()
    except (ValueError, KeyError, IndexError) as error:
        precisions = "fp32 or fp16" if half_allowed else "fp32"
        raise BackendError(f"it runs only EfficientNets exported in {precisions}, and {error}") from error


class _Reader:
    """Takes the nodes in order. Each must read the values that its place in an EfficientNet calls for."""

    def __init__(self, graph: Any, half_allowed: bool) -> None:
        self._graph, self._nodes = graph, list[Any]()
        self._constants = {t.name: t for t in graph.initializer if t.data_type in _TYPES and t.raw_data}
        self._uncast: dict[str, str] = {}
        for node in graph.node:
            node.input[:] = [self._uncast.get(name, name) for name in node.input]
            target = _settings(node)["to"] if node.op_type == "Cast" and node.input[0] != graph.input[0].name else None
            stored_as_half = target == FLOAT and node.input[0] in self._constants
            if stored_as_half or (half_allowed and target in (FLOAT, _HALF)):
                self._uncast[node.output[0]] = node.input[0]
            else:
                self._nodes.insert(0, node)

    def backbone(self) -> EfficientNet:
        (pixels,), (output,) = self._graph.input, self._graph.output
        size_px = pixels.type.tensor_type.shape.dim[3].dim_value
        value, (scale,) = self._with_constants("Mul", self._take("Cast", pixels.name, to=FLOAT))
        value, (offset,) = self._with_constants("Sub", value)
        value, stem = self._spatial(value, depthwise=False)
        value, blocks = self._silu(value), []
        while sum(node.op_type == "GlobalAveragePool" for node in self._nodes) > 1:
            value, block = self._block(value)
            blocks.append(block)
        value, top = self._dense(value)
        value, tail = self._tail(self._mean(self._silu(value)))
        if self._nodes or value != self._uncast.get(output.name, output.name):
            self._refuse("its end")
        return EfficientNet(size_px, scale.item(), offset.item(), stem, tuple(blocks), top, **tail)

    def _block(self, source: str) -> tuple[str, Block]:
        value, expand = source, None
        if self._next_is("Conv") and _settings(self._nodes[-1]).get("group", 1) == 1:
            value, expand = self._dense(value)
            value = self._silu(value)
        value, depthwise = self._spatial(value, depthwise=True)
        wide = self._silu(value)
        value, squeeze = self._dense(self._mean(wide))
        value, excite = self._dense(self._silu(value))
        value, project = self._dense(self._take("Mul", wide, self._take("Sigmoid", value)))
        if residual := self._next_is("Add"):
            value = self._take("Add", value, source)
        return value, Block(expand, depthwise, squeeze, excite, project, residual)

    def _tail(self, value: str) -> tuple[str, dict[str, Any]]:
        """What follows the mean. A chest model may have a classifier, and may centre its features."""
        value, _ = self._with_constants("Flatten" if self._next_is("Flatten") else "Reshape", value)
        tail: dict[str, Any] = {}
        if self._next_is("Gemm"):
            value, (weights, *biases) = self._with_constants("Gemm", value, transA=0, transB=1, alpha=1, beta=1)
            tail["classifier"] = Dense(weights.T, _or_zeros(biases, weights))
        if self._next_is("Sub"):
            offsets, (centre,) = self._with_constants("Sub", value)
            lengths, (axes,) = self._with_constants("ReduceL2", offsets, keepdims=1)
            value, (length,) = self._with_constants("Mul", self._take("Div", offsets, lengths))
            if axes.tolist() not in ([1], [-1]):
                raise ValueError("this one takes a length across pictures")
            tail |= {"centre": centre.ravel(), "length": length.item()}
        return self._take("Identity", value) if self._next_is("Identity") else value, tail

    def _dense(self, source: str) -> tuple[str, Dense]:
        value, weights, biases = self._convolution(source, group=1, strides=[1, 1], pads=[0] * 4)
        if weights.shape[2:] != (1, 1):
            raise ValueError("this one has a full convolution where they have a 1 x 1")
        return value, Dense(weights[:, :, 0, 0].T, biases)

    def _spatial(self, source: str, depthwise: bool) -> tuple[str, Spatial]:
        settings = _settings(self._nodes[-1])
        value, weights, biases = self._convolution(source)
        top, left, bottom, right = settings.get("pads", [0] * 4)
        down, across = settings.get("strides", [1, 1])
        if weights.shape[1] != 1 or settings.get("group", 1) != (len(weights) if depthwise else 1):
            raise ValueError("this one has a convolution that is not depthwise where theirs is")
        if (top, bottom, down) != (left, right, across):
            raise ValueError("this one treats rows and columns differently")
        return value, Spatial(weights[:, 0].transpose(1, 2, 0), biases, down, top, bottom)

    def _convolution(self, source: str, **settings: Any) -> tuple[str, NDArray[Any], NDArray[Any]]:
        value, (weights, *biases) = self._with_constants(
            "Conv", source, auto_pad=b"NOTSET", dilations=[1, 1], **settings
        )
        return value, weights, _or_zeros(biases, weights)

    def _silu(self, value: str) -> str:
        return self._take("Mul", value, self._take("Sigmoid", value))

    def _mean(self, value: str) -> str:
        return self._take("GlobalAveragePool", value)

    def _take(self, operator: str, *inputs: str, **settings: Any) -> str:
        if not self._next_is(operator) or list(self._nodes[-1].input) != list(inputs):
            self._refuse(operator)
        return self._pop(settings)

    def _with_constants(self, operator: str, source: str, **settings: Any) -> tuple[str, list[NDArray[Any]]]:
        first, *others = filter(None, self._nodes[-1].input) if self._next_is(operator) else [""]
        if first != source or not all(name in self._constants for name in others):
            self._refuse(operator)
        return self._pop(settings), list(self._arrays(others))

    def _pop(self, wanted: dict[str, Any]) -> str:
        node = self._nodes.pop()
        for name, value in _settings(node).items():
            if wanted.get(name, value) != value:
                raise ValueError(f"this one has a {node.op_type} whose {name} is {value}")
        return str(node.output[0])

    def _arrays(self, names: list[str]) -> Iterator[NDArray[Any]]:
        for tensor in map(self._constants.__getitem__, names):
            array = np.frombuffer(tensor.raw_data, _TYPES[tensor.data_type]).reshape(tensor.dims)
            yield array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array

    def _next_is(self, operator: str) -> bool:
        return bool(self._nodes) and self._nodes[-1].op_type == operator

    def _refuse(self, expected: str) -> NoReturn:
        found = self._nodes[-1].op_type if self._nodes else "nothing"
        raise ValueError(
            f"this one has {f'another {found}' if found == expected else found} where they have {expected}"
        )


def _or_zeros(biases: list[NDArray[Any]], weights: NDArray[Any]) -> NDArray[Any]:
    """The exporter leaves out a bias that is all zeros."""
    return biases[0] if biases else np.zeros(len(weights), np.float32)


def _settings(node: Any) -> dict[str, Any]:
    values = {1: "f", 2: "i", 3: "s"}  # by ONNX's number for an attribute's type
    return {a.name: getattr(a, values[a.type]) if a.type in values else list(a.ints) for a in node.attribute}
