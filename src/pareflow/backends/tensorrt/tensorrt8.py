"""All that differs in TensorRT 8.5 and 8.6, which many Jetsons and older servers have.

Its networks are weakly typed: flags allow a precision, and the builder chooses for each layer.
It reads opset 17 at most, has no 64-bit types, and its `trtexec` knows of one profile.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import shape_inference
from onnx_ir.passes.common import NameFixPass

from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.networks import Network, with_bytes_cast_first
from pareflow.backends.tensorrt.signature import Profile, Signature
from pareflow.errors import PareflowError, some_of
from pareflow.graph.files import read_onnx, read_whole_onnx, write_onnx
from pareflow.graph.nodes import QDQ
from pareflow.graph.opsets import PORTABLE_OPSET, lower_opset, state_kernel_shapes
from pareflow.graph.rewriting import Rewrite, spell_out_layer_normalization

# A gigabyte of libraries for kernels that TensorRT has of its own. Only plugins need them.
_LIBRARIES = ("CUBLAS", "CUBLAS_LT", "CUDNN")
_NARROWER = {"int64": "int32", "float64": "float32"}


def weakly_typed(graph: BuildGraph, file: Path, version: tuple[int, ...]) -> Network:
    proto = with_bytes_cast_first(read_whole_onnx(graph.file))
    model = ir.from_proto(shape_inference.infer_shapes(proto))
    state_kernel_shapes(model)
    if stuck := [f"{n.name or n.outputs[0].name} ({n.op_type})" for n in lower_opset(model)]:
        raise PareflowError(
            f"TensorRT {version[0]} reads opset {PORTABLE_OPSET} at most, which cannot express "
            f"{some_of(stuck)}. Export the model at that opset, or use TensorRT 10."
        )
    norms = [node for node in model.graph if node.op_type == "LayerNormalization"]
    before = set(model.graph)
    for node in norms if version < (8, 6) else []:
        spell_out_layer_normalization(Rewrite(node))
    NameFixPass()(model)

    if graph.in_float32 is None:
        wide = [node for node in model.graph if _computes_in_float32(node)]
    else:  # the squares in a normalisation overflow float16
        wide = [n for n in model.graph if n.name in graph.in_float32 or n not in before]
    names = tuple(str(node.name) for node in wide if node.op_type not in QDQ)
    write_onnx(ir.to_proto(model), file)
    if graph.precision == "fp16":
        return Network(file, ("fp16",), names)
    if graph.precision == "int8":  # a layer between Q/DQ nodes cannot be held to a precision
        return Network(file, ("int8",) if names else ("int8", "fp16"))
    return Network(file)


def _computes_in_float32(node: ir.Node) -> bool:
    return node.op_type not in ("Cast", "Constant") and node.outputs[0].dtype == ir.DataType.FLOAT


def configure(config: Any, definition: Any, network: Network, api: Any) -> None:
    for flag in network.flags:
        config.set_flag(getattr(api.BuilderFlag, flag.upper()))
    layers = [definition.get_layer(index) for index in range(definition.num_layers)]
    for layer in layers:
        if layer.name in network.in_float32 and layer.get_output(0).dtype == api.float32:
            config.set_flag(api.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
            layer.precision = api.float32
            layer.set_output_type(0, api.float32)
    if all(layer.type != api.LayerType.PLUGIN_V2 for layer in layers):
        unwanted = sum(1 << int(getattr(api.TacticSource, name)) for name in _LIBRARIES)
        config.set_tactic_sources(config.get_tactic_sources() & ~unwanted)


def failed_node(error: Any, network: Network) -> tuple[str, str]:
    """The name and the operator. A parser's error has only the node's number."""
    nodes = read_onnx(network.file).graph.node
    if not 0 <= error.node() < len(nodes):
        return "", ""
    return nodes[error.node()].name, nodes[error.node()].op_type


def trtexec_flags(network: Network) -> list[str]:
    flags = ["--buildOnly", *(f"--{flag}" for flag in network.flags)]
    if network.in_float32:
        layers = ",".join(f"{name}:fp32" for name in network.in_float32)
        flags += [f"--layerPrecisions={layers}", f"--layerOutputTypes={layers}"]
        flags.append("--precisionConstraints=obey")
    return flags


def known_settings(settings: BuildConfig, version: tuple[int, ...]) -> BuildConfig:
    return settings.updated(optimization_level=None) if version < (8, 6) else settings


def in_one_profile(signature: Signature) -> Signature:
    whole = Profile(signature.profiles[0].low, signature.profiles[-1].high)
    inputs = [replace(each, shape=list(each.shape_at(whole.high))) for each in signature.inputs]
    return replace(signature, inputs=inputs, profiles=[whole])


def narrowed(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array, _NARROWER.get(array.dtype.name))
