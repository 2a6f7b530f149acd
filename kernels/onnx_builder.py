"""Builds the small ONNX graphs that heads are made of, each time a model loads."""

import importlib.util
from functools import cache
from importlib.machinery import PathFinder
from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOAT, UINT8 = 1, 2  # ONNX's numbers for these types


@cache
def schema() -> Any:
    """The onnx package's message classes alone.

    `import onnx` also imports ml_dtypes, which takes 0.4 s: as long as all the rest of a start.
    """
    package = importlib.util.find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class GraphBuilder:
    """Appends float32 operators to a serialised model, or to an empty one at opset 18. Axis 0 is the batch."""

    def __init__(self, start: bytes | None = None) -> None:
        empty = schema().ModelProto(ir_version=9, opset_import=[{"version": 18}], graph={"name": "edge-infer"})
        self._model = schema().ModelProto.FromString(start) if start else empty
        self._graph = self._model.graph

    def input(self, name: str, shape: tuple[int, ...], kind: int = FLOAT) -> str:
        self._graph.input.add(name=name, type=_batch_of(shape, kind))
        return name

    def take_output(self) -> str:
        """Make the graph's output an ordinary value, and return it."""
        return str(self._graph.output.pop().name)

    def constant(self, value: NDArray[Any] | list[int]) -> str:
        """Arrays become float32, and lists the int64 that axes and bounds need."""
        kind, dtype = (schema().TensorProto.INT64, "<i8") if isinstance(value, list) else (FLOAT, "<f4")
        array = np.asarray(value, dtype)
        name = f"added/constant_{len(self._graph.initializer)}"
        self._graph.initializer.add(name=name, data_type=kind, dims=array.shape, raw_data=array.tobytes())
        return name

    def apply(self, operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        name, types = f"added/{operator}_{len(self._graph.node)}", schema().AttributeProto
        node = self._graph.node.add(op_type=operator, name=name, input=inputs, output=[name])
        for key, value in attributes.items():
            if isinstance(value, list):
                node.attribute.add(name=key, ints=value, type=types.INTS)
            else:
                node.attribute.add(name=key, i=value, type=types.INT)
        return name

    def output(self, name: str, value: str, width: int) -> None:
        self._graph.node.add(op_type="Identity", name=f"added/{name}", input=[value], output=[name])
        self._graph.output.add(name=name, type=_batch_of((width,), FLOAT))

    def serialise(self) -> bytes:
        return bytes(self._model.SerializeToString())


def _batch_of(shape: tuple[int, ...], kind: int) -> dict[str, Any]:
    axes = [{"dim_param": "batch"}, *({"dim_value": length} for length in shape)]
    return {"tensor_type": {"elem_type": kind, "shape": {"dim": axes}}}
