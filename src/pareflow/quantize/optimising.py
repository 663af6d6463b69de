"""What ONNX Runtime makes of a graph."""

import onnx
import onnxruntime
from onnx import ModelProto

from pareflow.graph.sessions import open_session, saving_optimised, session_options

BASIC = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # gives standard operators only
EXTENDED = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED


def optimised(model: ModelProto, level: onnxruntime.GraphOptimizationLevel) -> ModelProto:
    """The graph that ONNX Runtime makes of `model`."""
    options = session_options(threads=1)
    options.graph_optimization_level = level
    options.add_session_config_entry("session.disable_prepacking", "1")
    with saving_optimised(options) as file:
        open_session(model, threads=1, options=options)
        return onnx.load(file)
