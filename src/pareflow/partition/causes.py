"""Reasons for which correct parts can still differ from the whole."""

import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnx import ModelProto, NodeProto, helper, numpy_helper

from pareflow.errors import some_of
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import all_nodes
from pareflow.partition.graph import RANDOM
from pareflow.partition.session import Session, options_for


def random_nodes(model: ModelProto) -> Iterator[NodeProto]:
    nodes = list(all_nodes([*model.graph.node, *(n for f in model.functions for n in f.node)]))
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"
    }
    for node in nodes:
        if node.op_type == "Dropout" and len(node.input) == 3 and (training := node.input[2]):
            if training not in constants or numpy_helper.to_array(constants[training]):
                yield node
        elif node.op_type in RANDOM:
            yield node


def seed(model: ModelProto) -> ModelProto:
    """Make each random operator draw the same numbers, in whichever graph it finds itself."""
    for node in random_nodes(model):
        if not any(each.name == "seed" for each in node.attribute):
            number = zlib.crc32(node.output[0].encode()) % 2**20
            kind = int if node.op_type == "Dropout" else float
            node.attribute.append(helper.make_attribute("seed", kind(number)))
    return model


def broken_fusion(whole: tuple[Path, ModelProto], parts: Iterable[tuple[Path, ModelProto]]) -> str:
    """Explains a difference that appears only with the optimiser on, from what each side runs."""
    fused, apart = _operators(*whole), sum((_operators(*part) for part in parts), Counter[str]())
    if fused == apart:
        return "With the optimiser on, the same operators run, with other kernels or layouts."
    sides = {"the parts run": apart - fused, "the whole runs": fused - apart}
    listed = [f"only {side} {some_of(sorted(extra), 5)}" for side, extra in sides.items() if extra]
    return (
        "With the optimiser on, a cut breaks a fusion, which changes the rounding: "
        f"{'; '.join(listed)}."
    )


def _operators(file: Path, model: ModelProto) -> Counter[str]:
    options = options_for(optimised=True)
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "weights")  # there may be over 2 GB
        Session(file, options, model)
        return Counter(
            n.op_type for n in read_onnx(Path(options.optimized_model_filepath)).graph.node
        )
