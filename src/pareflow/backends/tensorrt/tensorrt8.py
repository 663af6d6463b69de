"""All that differs in TensorRT 8.5 and 8.6, which many Jetsons and older servers have.

Its networks are weakly typed: flags allow a precision, and the builder chooses for each layer.
It reads opset 17 at most, has no 64-bit types, and its `trtexec` knows of one profile.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import shape_inference
from onnx_ir.passes.common import NameFixPass

from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.signature import Profile, Signature
from pareflow.backends.tensorrt.spec import BuildSpec, with_bytes_cast_first
from pareflow.errors import PareflowError, some_of
from pareflow.graph.files import read_onnx, read_whole_onnx, write_onnx
from pareflow.graph.nodes import QDQ
from pareflow.graph.opsets import PORTABLE_OPSET, lower_opset, state_kernel_shapes
from pareflow.graph.rewriting import Rewrite, spell_out_layer_normalization

# A gigabyte of libraries for kernels that TensorRT has of its own. Only plugins need them.
_LIBRARIES = ("CUBLAS", "CUBLAS_LT", "CUDNN")
_NARROWER = {"int64": "int32", "float64": "float32"}


@dataclass(frozen=True)
class WeaklyTypedSpec(BuildSpec):
    flags: tuple[str, ...] = ()  # `fp16` and `int8`
    in_float32: tuple[str, ...] = ()  # layers

    NETWORK_FLAG = "EXPLICIT_BATCH"

    def configure(self, options: Any, network: Any, api: Any) -> None:
        for flag in self.flags:
            options.set_flag(getattr(api.BuilderFlag, flag.upper()))
        layers = [network.get_layer(index) for index in range(network.num_layers)]
        for layer in layers:
            if layer.name in self.in_float32 and layer.get_output(0).dtype == api.float32:
                options.set_flag(api.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
                layer.precision = api.float32
                layer.set_output_type(0, api.float32)
        if all(layer.type != api.LayerType.PLUGIN_V2 for layer in layers):
            unwanted = sum(1 << int(getattr(api.TacticSource, name)) for name in _LIBRARIES)
            options.set_tactic_sources(options.get_tactic_sources() & ~unwanted)
        super().configure(options, network, api)

    def failed_node(self, error: Any) -> tuple[str, str]:
        """Its errors have only the node's number."""
        return self._nodes.get(error.node(), ("", ""))

    def trtexec_flags(self, version: tuple[int, ...]) -> list[str]:
        flags = ["--buildOnly", *(f"--{flag}" for flag in self.flags)]
        if self.in_float32:
            layers = ",".join(f"{name}:fp32" for name in self.in_float32)
            flags += [f"--layerPrecisions={layers}", f"--layerOutputTypes={layers}"]
            flags.append("--precisionConstraints=obey")
        return flags

    def as_input(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(array, _NARROWER.get(array.dtype.name))

    @cached_property
    def _nodes(self) -> dict[int, tuple[str, str]]:
        return dict(enumerate((n.name, n.op_type) for n in read_onnx(self.file).graph.node))


def weakly_typed(
    graph: BuildGraph, spec: BuildSpec, version: tuple[int, ...], for_trtexec: bool = False
) -> WeaklyTypedSpec:
    """Writes `spec.file`."""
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
    config = spec.config.updated(optimization_level=None) if version < (8, 6) else spec.config
    signature = in_one_profile(spec.signature) if for_trtexec else spec.signature
    weak = WeaklyTypedSpec(write_onnx(ir.to_proto(model), spec.file), signature, config)
    if graph.precision == "fp16":
        return replace(weak, flags=("fp16",), in_float32=names)
    if graph.precision == "int8":  # a layer between Q/DQ nodes cannot be held to a precision
        return replace(weak, flags=("int8",) if names else ("int8", "fp16"))
    return weak


def _computes_in_float32(node: ir.Node) -> bool:
    return node.op_type not in ("Cast", "Constant") and node.outputs[0].dtype == ir.DataType.FLOAT


def in_one_profile(signature: Signature) -> Signature:
    whole = Profile(signature.profiles[0].low, signature.profiles[-1].high)
    inputs = [replace(each, shape=list(each.shape_at(whole.high))) for each in signature.inputs]
    return replace(signature, inputs=inputs, profiles=[whole])
