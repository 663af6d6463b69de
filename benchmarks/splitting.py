"""Writing parts: beside `onnx.utils.extract_model`, on ever longer graphs, and over 2 GB."""

import itertools
import multiprocessing
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from commands import run_pareflow
from onnx import TensorProto, helper

from pareflow import Stopwatch
from pareflow.measure.statistics import speedup
from pareflow.partition.plan import SplitPlan
from pareflow.partition.splitter import plan_parts
from pareflow.partition.whole import WholeModel
from pareflow.partition.writing import write_parts

SPEEDUP, GROWTH, GIGABYTES = 3, 1.5, 1
ROUNDS = 7


def write(model: Path, cuts: list[list[str]]) -> None:
    """From the file to the parts' files, with no verification."""
    whole = WholeModel(model)
    write_parts(whole.graph, plan_parts(whole, SplitPlan(cuts=cuts))[0], model.parent, {})


def seconds(work: Callable[[], object]) -> list[float]:
    with Stopwatch() as watch:
        work()
    return [watch.elapsed]


def against_extract_model(folder: Path) -> bool:
    run_pareflow("export", "timm:resnet50.a1_in1k", "-o", folder)
    parts, _ = plan_parts(WholeModel(model := folder / "model.onnx"), SplitPlan(parts=8))
    cuts = [list(part.outputs) for part in parts[:-1]]

    def theirs() -> None:
        for part in parts:  # with the crossing tensors worked out for it
            onnx.utils.extract_model(
                model, folder / "peer.onnx", [*part.inputs], [*part.outputs], False
            )

    rounds = [(seconds(theirs), seconds(lambda: write(model, cuts))) for _ in range(ROUNDS)]
    before, after = zip(*rounds, strict=True)
    gain = speedup(before, after)
    print(
        f"ResNet-50 in 8 parts: {np.median(after):.2f} s against {np.median(before):.2f} s,",
        "{:.1f}× ({:.1f} to {:.1f})".format(*gain),
    )
    return gain.value >= SPEEDUP


def save(file: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], kind: int) -> Path:
    inputs = [helper.make_tensor_value_info("t0", kind, [2])]
    outputs = [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["n"])]
    graph = helper.make_graph(nodes, "made up", inputs, outputs, weights)
    onnx.save(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), file
    )
    return file


def growth(folder: Path) -> bool:
    per_node = {}
    for count in (5000, 10_000, 20_000, 50_000):
        names = [f"t{index}" for index in range(count + 1)]
        nodes = [helper.make_node("Add", [a, f"w{b}"], [b]) for a, b in itertools.pairwise(names)]
        weights = [helper.make_tensor(f"w{b}", TensorProto.FLOAT, [2], [1, 2]) for b in names[1:]]
        model = save(folder / "long.onnx", nodes, weights, TensorProto.FLOAT)
        cuts = [[name] for name in names[count // 8 : -1 : count // 8]]
        per_node[count] = min(seconds(partial(write, model, cuts))[0] for _ in range(3)) / count
        print(f"{count:,} nodes: {per_node[count] * count:.2f} s")
    ratio = per_node[50_000] / per_node[5000]
    print(f"time per node at 50,000 over that at 5,000: {ratio:.2f}")
    return ratio <= GROWTH


def peak_of_writing(model: Path, cuts: list[list[str]]) -> float:
    write(model, cuts)
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e9


def memory(folder: Path) -> bool:
    size, tables = 800_000_000, []
    for index in range(3):
        tables.append(TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[size // 4]))
        tables[-1].data_location = TensorProto.EXTERNAL
        for key, value in {"location": "tables", "offset": index * size, "length": size}.items():
            tables[-1].external_data.add(key=key, value=str(value))
    with (folder / "tables").open("wb") as stream:
        stream.truncate(3 * size)
    nodes = [helper.make_node("Abs", ["t0"], ["ids"])]
    nodes += [helper.make_node("Gather", [f"w{i}", "ids"], [f"e{i}"]) for i in range(3)]
    nodes += [helper.make_node("Sum", ["e0", "e1", "e2"], ["y"])]
    model = save(folder / "large.onnx", nodes, tables, TensorProto.INT64)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        writing = fresh.submit(peak_of_writing, model, [["ids"]]).result()
    (folder / "plan.yaml").write_text("cuts: [ids]")
    _, verified = run_pareflow("split", model, folder / "plan.yaml", "-o", folder / "out")
    print(
        f"2.4 GB of weights: {writing:.2f} GB to write the parts, {verified:.2f} with verification"
    )
    return writing < GIGABYTES


def main() -> None:
    met = []
    for measure in (against_extract_model, growth, memory):
        with tempfile.TemporaryDirectory() as folder:
            met.append(measure(Path(folder)))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
