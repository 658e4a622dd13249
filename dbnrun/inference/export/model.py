"""The ONNX model: raw features in, and the task's predictions out."""

import json

from onnx import ModelProto, helper

from dbnrun.inference.export.graph import Graph
from dbnrun.inference.export.inputs import EncoderExporter
from dbnrun.inference.model import Model
from dbnrun.version import __version__

_VERSIONS = (13, 8)  # the opset and IR versions: old enough for any runtime in use
_VERSIONS_WITH_TEXT = (20, 9)


def export_onnx(model: Model) -> ModelProto:
    model.require_raw_inputs("export")
    task, schema, graph = (
        model.task or model.require_supervised_task(),
        model.encoder.schema,
        Graph(),
    )
    inputs = EncoderExporter(graph, model.encoder).add_nodes()
    task.add_onnx_outputs(graph, model.network.add_onnx_nodes(graph, inputs))
    opset_version, ir_version = (
        _VERSIONS_WITH_TEXT if schema.kinds or task.has_frames else _VERSIONS
    )
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "dbnrun", graph.inputs, graph.outputs, graph.constants),
        producer_name="dbnrun",
        producer_version=__version__,
        opset_imports=[helper.make_opsetid("", opset_version)],
        ir_version=ir_version,
    )
    metadata = {"classes": model.classes, "input_shape": schema.shape, "columns": schema.columns}
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
    return exported
