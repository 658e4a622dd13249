"""An ONNX graph under construction."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from dbnrun.arrays import Array


class Graph:
    """Implements `nn.onnx.GraphBuilder`."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[NodeProto](), list[TensorProto]()
        self.inputs, self.outputs = list[ValueInfoProto](), list[ValueInfoProto]()

    def add_node(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        name, names = f"/{operator}_{len(self.nodes)}", []
        for index, operand in enumerate(operands):
            names.append(operand if isinstance(operand, str) else f"{name}_constant_{index}")
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def add_input(self, name: str, element_type: int, *shape: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *shape]))
        return name

    def add_output(self, name: str, value: str, element_type: int, *shape: int) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *shape]))
