"""The interface through which layers and tasks add themselves to an ONNX graph."""

from typing import Any, Protocol

from dbnrun.arrays import Array

FLOAT, INT64, STRING, DOUBLE = 1, 7, 8, 11  # as `onnx.TensorProto` numbers the element types


class GraphBuilder(Protocol):
    def add_node(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        """Add a node whose `operands` are value names or constants, and return its output name."""

    def add_output(self, name: str, value: str, element_type: int, *shape: int) -> None:
        """Expose `value`, of shape (n_samples, *shape), as the graph output `name`."""
