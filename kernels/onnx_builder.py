"""Builds the small ONNX graphs that heads are made of, each time a model loads."""

import importlib.util
from functools import cache
from importlib.machinery import PathFinder
from typing import Any

import numpy as np
from numpy.typing import NDArray


@cache
def _schema() -> Any:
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
    """A float32 graph at opset 18, with one input and one output of shape (batch, width)."""

    def __init__(self, name: str) -> None:
        self._model = _schema().ModelProto(ir_version=9, opset_import=[{"version": 18}], graph={"name": name})
        self._graph = self._model.graph

    def input(self, name: str, width: int) -> str:
        self._graph.input.add(name=name, type=_rows_of(width))
        return name

    def constant(self, value: NDArray[Any] | list[int]) -> str:
        """Arrays become float32, and lists the int64 that axes and bounds need."""
        types = _schema().TensorProto
        kind, dtype = (types.INT64, "<i8") if isinstance(value, list) else (types.FLOAT, "<f4")
        array = np.ascontiguousarray(value, dtype)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.add(name=name, data_type=kind, dims=array.shape, raw_data=array.tobytes())
        return name

    def apply(self, operator: str, *inputs: str, **attributes: int) -> str:
        name = f"{operator}_{len(self._graph.node)}"
        node = self._graph.node.add(op_type=operator, name=name, input=inputs, output=[name])
        for key, value in attributes.items():
            node.attribute.add(name=key, i=value, type=_schema().AttributeProto.INT)
        return name

    def finish(self, name: str, width: int) -> bytes:
        """Make the last operator's result the output, and return the serialised model."""
        self._graph.node[-1].output[0] = name
        self._graph.output.add(name=name, type=_rows_of(width))
        return bytes(self._model.SerializeToString())


def _rows_of(width: int) -> dict[str, Any]:
    shape = {"dim": [{"dim_param": "batch"}, {"dim_value": width}]}
    return {"tensor_type": {"elem_type": _schema().TensorProto.FLOAT, "shape": shape}}
