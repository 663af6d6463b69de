"""What other quantizers make of a model."""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pareflow.backends.openvino.library import openvino_core
from pareflow.images.dataset import Dataset
from pareflow.models.artifact import Artifact

PEER_PHOTOGRAPHS = 200


def onnx_runtimes_graphs(
    model: Path, photographs: Dataset, folder: Path, defaults: bool = True
) -> Iterator[Artifact]:
    """Its defaults, and the setting that its documentation suggests for x86."""
    from onnxruntime import quantization  # after pareflow, which turns its telemetry off

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self.batches = photographs.batches(1)

        def get_next(self) -> dict[str, Any] | None:
            return next(({"images": batch} for batch in self.batches), None)

    unsigned = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    settings = [("ORT defaults", dict[str, Any]())] * defaults
    for name, options in [*settings, ("ORT u8s8 per channel", unsigned)]:
        quantization.quantize_static(model, file := folder / f"{name}.onnx", Reader(), **options)
        yield Artifact(name, "onnxruntime", "int8", file)


def nncfs_graphs(model: Path, photographs: Dataset, folder: Path) -> Iterator[Artifact]:
    """Its defaults, or its mode for transformers. Nothing where it is not installed."""
    if not find_spec("nncf"):
        return
    os.environ["NNCF_CI"] = "1"  # this, and the two missing modules, keep it off the network
    sys.modules.update(dict.fromkeys(["openvino_telemetry", "openvino.tools.ovc"]))  # type: ignore[arg-type]
    import nncf
    import openvino

    source = openvino_core().read_model(model)
    attends = any(node.get_type_name() == "Softmax" for node in source.get_ops())
    data = nncf.Dataset(list(photographs.batches(1)))
    graph = nncf.quantize(source, data, model_type=nncf.ModelType.TRANSFORMER if attends else None)
    openvino.save_model(graph, folder / "nncf.xml", compress_to_fp16=False)
    yield Artifact("NNCF", "openvino", "int8", folder / "nncf.xml", ("nncf.bin",))
