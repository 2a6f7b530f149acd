"""What turns a backbone's features into numbers to decide on."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_infer.kernels.cuda.memory import CudaArray
from edge_infer.kernels.onnx_builder import GraphBuilder
from edge_infer.kernels.plan import Buffer, Plan, Target

AnyArray: TypeAlias = NDArray[Any] | CudaArray


class Head(ABC):
    """A function of features (N, width), in three forms that agree. Every backend takes any head."""

    width: int
    outputs: dict[str, int]  # by name, the columns of each float32 matrix that all three forms give

    @abstractmethod
    def reference(self, features: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        """The definition, in float64."""

    @abstractmethod
    def add_operators(self, graph: GraphBuilder, features: str) -> dict[str, str]:
        """Append plain float32 ONNX operators, and return the value that holds each output."""

    @abstractmethod
    def plan(self, features: Buffer, target: Target) -> Plan:
        """The Triton launches for this batch. Needs Triton."""

    def onnx_graph(self, backbone: bytes | None = None) -> bytes:
        """A serialised graph from `features` to the outputs, or from a backbone's input if one is given."""
        graph = GraphBuilder(backbone)
        features = graph.take_output() if backbone else graph.input("features", (self.width,))
        return self.finish_graph(graph, features)

    def finish_graph(self, graph: GraphBuilder, features: str) -> bytes:
        for name, value in self.add_operators(graph, features).items():
            graph.output(name, value, self.outputs[name])
        return graph.serialise()


class JoinedHead(Head):
    """Several heads on the same features. Their outputs must have different names."""

    def __init__(self, *heads: Head) -> None:
        self._heads, self.width = heads, heads[0].width
        self.outputs = {name: columns for head in heads for name, columns in head.outputs.items()}
        if any(head.width != self.width for head in heads) or len(self.outputs) < sum(len(h.outputs) for h in heads):
            raise ValueError("joined heads must take features of one width, and give outputs of different names")

    def reference(self, features: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        return {name: value for head in self._heads for name, value in head.reference(features).items()}

    def add_operators(self, graph: GraphBuilder, features: str) -> dict[str, str]:
        return {name: value for head in self._heads for name, value in head.add_operators(graph, features).items()}

    def plan(self, features: Buffer, target: Target) -> Plan:
        plans = [head.plan(features, target) for head in self._heads]
        outputs = {name: buffer for plan in plans for name, buffer in plan.outputs.items()}
        return Plan([launch for plan in plans for launch in plan.launches], outputs)


class FeaturesHead(Head):
    """Gives the features as they are, for fitting. It needs another head beside it, whose kernels read them."""

    def __init__(self, width: int) -> None:
        self.width, self.outputs = width, {"embedding": width}

    def reference(self, features: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        return {"embedding": features.astype(np.float64)}

    def add_operators(self, graph: GraphBuilder, features: str) -> dict[str, str]:
        return {"embedding": features}

    def plan(self, features: Buffer, target: Target) -> Plan:
        return Plan([], {"embedding": features})


def check_shape(name: str, array: NDArray[Any], *expected: int | str) -> None:
    """Each axis must have the given length. A string names an axis of any length but 0."""
    fits = array.ndim == len(expected) and all(
        length > 0 if isinstance(wanted, str) else length == wanted
        for length, wanted in zip(array.shape, expected, strict=True)
    )
    if not fits:
        raise ValueError(f"{name} has shape {array.shape}; expected ({', '.join(map(str, expected))})")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds values that are not finite")


def weight_type(dtype: DTypeLike) -> np.dtype[Any]:
    if np.dtype(dtype) not in (np.float16, np.float32):
        raise ValueError(f"the weights' type is {np.dtype(dtype)}; expected float16 or float32")
    return np.dtype(dtype)
