"""Parts that equal the whole, from every kind of plan."""

import itertools
import json
import tempfile
from collections import Counter
from pathlib import Path

import networks
import numpy as np
import onnx
import onnxruntime
import pytest
from awkward_models import CASES, branch, const, model, op, value, weight, write_case
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pareflow import PartitionedModel
from pareflow.cli.split import split_into
from pareflow.errors import PareflowError
from pareflow.graph.nodes import reads, weights_of
from pareflow.models.export import export_onnx
from pareflow.partition.balance import balanced_ends
from pareflow.partition.config import SplitConfig
from pareflow.partition.manifest import Manifest
from pareflow.partition.plan import read_plan
from pareflow.partition.survey import CutSurvey
from pareflow.partition.whole import WholeModel


def split(folder, plan):
    """`model.onnx` in `folder`, on its `inputs.npz` if it has one. `plan` is YAML, or values."""
    text = plan if isinstance(plan, str) else json.dumps(plan)
    (folder / "plan.yaml").write_text(text, encoding="utf-8")
    inputs, config = folder / "inputs.npz", SplitConfig(plan=read_plan(folder / "plan.yaml"))
    split_into(folder / "out", folder / "model.onnx", inputs if inputs.exists() else None, config)
    return Manifest.load(folder / "out")


def parts_in(folder):
    files = sorted((folder / "out").glob("*.onnx"))
    return [onnx.load(file, load_external_data=False) for file in files]


def made_by_part(folder):
    return [" ".join(node.output[0] for node in part.graph.node) for part in parts_in(folder)]


def assert_nothing_twice_and_nothing_spare(folder):
    parts, source = parts_in(folder), onnx.load(folder / "model.onnx", load_external_data=False)
    made = Counter(tuple(node.output) for part in parts for node in part.graph.node)
    assert made == Counter(tuple(node.output) for node in source.graph.node)
    for graph in (part.graph for part in parts):
        used = {name for node in graph.node for name in reads(node)} | {
            v.name for v in graph.output
        }
        assert {*weights_of(graph), *(v.name for v in graph.input)} <= used


@pytest.mark.parametrize("name", CASES)
def test_awkward_models(name, tmp_path):
    case = write_case(name, tmp_path)
    if case.expect == "reject":
        with pytest.raises(PareflowError, match="inside a subgraph of If_y"):
            split(tmp_path, {"cuts": case.cuts})
        assert not [path for path in tmp_path.iterdir() if path.is_dir()]
        return
    result = split(tmp_path, {"cuts": case.cuts}).verification
    assert result.status == {"split": "exact"}.get(case.expect, case.expect)
    assert result.unoptimised.identical == (case.expect != "inexact")
    assert_nothing_twice_and_nothing_spare(tmp_path)
    for file in (tmp_path / "out").glob("*.onnx"):
        onnx.checker.check_model(file)

    actual = PartitionedModel(tmp_path / "out").run(case.feeds)
    assert list(actual) == [output.name for output in case.model.graph.output]
    if case.expect == "split" and isinstance(actual["y"], np.ndarray):
        (expected,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["y"], case.feeds)
        np.testing.assert_allclose(actual["y"], expected, atol=0.06 if "qdq" in name else 1e-4)


@pytest.mark.parametrize("name", ["dynamic_dims", "stale_shapes", "contrib_op_no_type"])
def test_parts_take_every_size_that_the_whole_does(name, tmp_path):
    case = write_case(name, tmp_path)
    case.feeds["x"] = case.feeds["x"] if "contrib" in name else case.feeds["x"][:1]
    np.savez(tmp_path / "inputs.npz", **case.feeds)
    split(tmp_path, {"cuts": case.cuts})
    dimensions = parts_in(tmp_path)[1].graph.input[0].type.tensor_type.shape.dim
    expected = {"dynamic_dims": ["batch", "seq", 4], "stale_shapes": ["n", 4]}.get(name, [0, 0])
    assert [each.dim_param or each.dim_value for each in dimensions] == expected


@pytest.mark.parametrize(
    ("shape", "node", "other"),
    [
        ((-1, -1, 4), op("Flatten", "x", "a", axis=2), (2, 3, 4)),
        (
            ("n", 4),
            op(
                "If",
                "yes",
                "a",
                then_branch=branch(op("Neg", "x", "t")),
                else_branch=branch(op("Abs", "x", "e")),
            ),
            (5, 4),
        ),
        (("n", 4), op("Squeeze", "x", "a"), (1, 4)),
    ],
    ids=["negative dimensions", "stale shapes in a subgraph", "a rank that varies"],
)
def test_one_sample_does_not_fix_a_free_shape(tmp_path, shape, node, other):
    built = model(
        [node, op("Tanh", "a", "y")],
        [const("yes", True, bool)],
        inputs=[value("x", shape)],
        outputs=[value("y", ("m", 4))],
    )
    onnx.save(built, tmp_path / "model.onnx")
    if node.op_type != "Squeeze":
        np.savez(tmp_path / "inputs.npz", x=np.ones((1, 1, 4) if len(shape) == 3 else (2, 4)))
    split(tmp_path, "cuts: [a]")
    outputs = PartitionedModel(tmp_path / "out").run({"x": np.ones(other, np.float32)})
    assert outputs["y"].size == np.prod(other)


def test_a_model_of_links_with_no_lengths_as_in_a_download_cache(tmp_path):
    built = write_case("external_data", tmp_path / "blobs").model
    for tensor in built.graph.initializer:
        assert tensor.external_data.pop().key == "length"
    (tmp_path / "blobs/1").write_bytes(built.SerializeToString())
    (tmp_path / "blobs/model.data").rename(tmp_path / "blobs/2")
    (folder := tmp_path / "snapshot").mkdir()
    (folder / "model.onnx").symlink_to("../blobs/1")
    (folder / "model.data").symlink_to("../blobs/2")
    assert [part.data_file for part in split(folder, "cuts: [b]").parts] == [
        "part_1.onnx.data",
        "part_2.onnx.data",
    ]


def test_metadata_is_kept_and_external_weights_stay_external(tmp_path):
    write_case("model_metadata", tmp_path / "a")
    split(tmp_path / "a", "cuts: [b]")
    for part in parts_in(tmp_path / "a"):
        assert (part.doc_string, part.model_version) == ("A classifier.", 7)
        assert part.metadata_props[0].value == "cat,dog,fox,owl"
    write_case("external_data", tmp_path / "b")
    split(tmp_path / "b", "cuts: [b]")
    assert [file.stat().st_size for file in (tmp_path / "b/out").glob("*.data")] == [4096] * 2


def test_sparse_weights_and_external_constants_reach_the_parts_that_read_them(tmp_path):
    nodes = [op("Constant", "", "k", value=weight("k", 4, 256)), op("MatMul", "x k", "a")]
    nodes += [op("Gemm", "a k", "b", transB=1), op("Add", "b s", "y")]
    built = model(nodes)
    sparse = onnx.helper.make_sparse_tensor(const("s", [2]), const("i", [1], np.int64), [4])
    built.graph.sparse_initializer.append(sparse)
    onnx.save(built, tmp_path / "model.onnx", save_as_external_data=True, convert_attribute=True)
    assert all(part.data_file for part in split(tmp_path, "cuts: [a]").parts)
    assert [list(weights_of(part.graph)) for part in parts_in(tmp_path)] == [[], ["k", "s"]]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../model.data", "outside"),
        ("link", "outside"),
        ("gone", "missing"),
        ("inputs.npz", "cut short"),
    ],
)
def test_external_data_from_elsewhere_is_refused(tmp_path, location, message):
    write_case("external_data", tmp_path)
    built = write_case("external_data", tmp_path / "inner").model
    (tmp_path / "inner/link").symlink_to(tmp_path / "model.data")
    built.graph.initializer[1].external_data[0].value = location
    (tmp_path / "inner/model.onnx").write_bytes(built.SerializeToString())
    with pytest.raises(PareflowError, match=message):
        split(tmp_path / "inner", "cuts: [b]")


@st.composite
def graphs(draw):
    """Nodes in any order, that read any earlier tensors; and outputs among those."""
    names, nodes = ["x"], []
    for number in range(draw(st.integers(2, 12))):
        one, other = (draw(st.sampled_from(names[-4:])) for _ in range(2))
        inputs = {
            "Tanh": one,
            "Add": f"{one} {other}",
            "MatMul": f"{one} w{number % 3}",
            "Mul": f"{one} c",
        }
        operator = draw(st.sampled_from(sorted(inputs)))
        nodes.append(op(operator, inputs[operator], f"t{number}"))
        names.append(f"t{number}")
    nodes += [op("Constant", "", "k", value=weight("k", 4)), op("Neg", "k", "c")]
    outputs = {names[-1], *draw(st.lists(st.sampled_from(names[1:]), max_size=2))}
    weights = [weight(f"w{number}", 4, 4) for number in range(3)]
    built = model(
        draw(st.permutations(nodes)), weights, outputs=[value(n) for n in sorted(outputs)]
    )
    return built, names[1:]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(graphs(), st.data())
def test_any_cuts_of_any_graph_give_the_whole_or_a_refusal(graph, data):
    built, names = graph
    ends = data.draw(st.lists(st.sampled_from(names), min_size=1, max_size=3, unique=True))
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(built, (folder := Path(scratch)) / "model.onnx")
        try:
            manifest = split(folder, {"cuts": sorted(ends, key=names.index)})
        except PareflowError as error:
            assume("would be empty" not in str(error))
            raise
        assert_nothing_twice_and_nothing_spare(folder)
        # By the manifest alone, with none of pareflow's code.
        values = {"x": np.ones((2, 4), np.float32)}
        expected = onnxruntime.InferenceSession(folder / "model.onnx").run(None, values)
        for part in manifest.parts:
            session = onnxruntime.InferenceSession(folder / "out" / part.file)
            outputs = session.run(part.outputs, {name: values[name] for name in part.inputs})
            values |= zip(part.outputs, outputs, strict=True)
        np.testing.assert_allclose([values[n] for n in manifest.outputs], expected, atol=1e-5)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(graphs())
def test_every_listed_cut_works_and_moves_the_bytes_that_the_list_says(graph):
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(graph[0], (folder := Path(scratch)) / "model.onnx")
        source = (whole := WholeModel(folder / "model.onnx")).graph
        # The list leaves out prepared weights, and the nodes that no output needs.
        dead = [names for index, names in enumerate(source.reads) if index not in source.live]
        for place in CutSurvey(whole).places()[::3]:
            manifest = split(folder, {"cuts": [place.cut]})
            later = [source.reads[step] for step in source.steps if step > place.step]
            unlisted = {"c"} | set().union(*dead).difference(*later)
            spare = sum(manifest.boundary_bytes.get(name, 0) for name in unlisted)
            assert manifest.bytes_after(0) - spare == place.crossing_bytes


@pytest.fixture
def block(tmp_path):
    """x → a → b → c → d → y, where d also reads a."""
    nodes = [
        op("Relu", "x", "a"),
        op("MatMul", "a w", "b"),
        op("Tanh", "b", "c"),
        op("Add", "c a", "d"),
        op("MatMul", "d v", "y"),
    ]
    onnx.save(model(nodes, [weight("w", 4, 4), weight("v", 4, 4)]), tmp_path / "model.onnx")
    return tmp_path


@pytest.mark.parametrize(
    ("plan", "made"),
    [
        ("cuts: [[MatMul_b], [d]]", ["a b", "c d", "y"]),
        ("cuts: [[a, b], [a, c]]", ["a b", "c", "d y"]),
        ("\ufeffversion: 1\r\ncuts: c\r\n", ["a b c", "d y"]),
        ("parts: 2", ["a b c d", "y"]),
        ("{parts: 5, by: latency}", ["a", "b", "c", "d", "y"]),
        ("{parts: 2, by: size}", ["a b c d", "y"]),
    ],
)
def test_plans(block, plan, made):
    split(block, plan)
    assert made_by_part(block) == made


def test_explicit_parts_may_name_weights_and_leave_out_a_shortcut(block):
    plan = "parts: [{inputs: [x, w], outputs: [b]}, {inputs: [b, v], outputs: y}]"
    assert split(block, plan).notes == [
        "Added to the outputs of part 1: a.",
        "Added to the inputs of part 2: a.",
    ]
    assert made_by_part(block) == ["a b", "c d y"]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("cuts: [matmul_b]", "no tensor, node or module 'matmul_b'. Did you mean 'MatMul_b'"),
        ("cuts: [c, a]", "out of order, or repeat: a is computed by the time of c"),
        ("cuts: [x]", "Part 1 would be empty: x is an input"),
        ("cuts: [y]", "last part would be empty"),
        ("cuts: []", r"cuts: \[\] must be a name or a list of names"),
        ("cuts: [[a: 1]]", "Quote any"),
        ("cut: [a]", "cut: unknown key. Did you mean 'cuts'"),
        ("{cuts: [a], parts: 2}", "exactly one of"),
        ("{cuts: [a], version: 2}", "plans of version 1"),
        ("", "a plan is one of"),
        ("cuts: [a", "plan.yaml, line 1"),
        ("cuts: " + "[" * 5000, "limit of 8 levels"),
        ("cuts: [&a a" + ", *a" * 20_000 + "]", "10,000 values"),
        ("parts: 6", "has 5 nodes to share out"),
        ("parts: 2.5", "whole number from 2"),
        ("{parts: 2, by: mac}", "Did you mean 'macs'"),
        ("{cuts: [a], by: size}", "`by` goes with a number of parts"),
        ("glow: nowhere", "`glow` must name a folder"),
        ("parts: [{outputs: a}]", "at least two parts"),
        ("parts: [{outputs: a}, {output: y}]", "yaml: parts: part 2: output: .* mean 'outputs'"),
        ("parts: [{outputs: a}, {inputs: c, outputs: y}]", "do not meet.* MatMul_b, Tanh_c, which"),
        ("parts: [{outputs: a}, {inputs: a, outputs: d}]", "do not meet.* computes MatMul_y"),
        ("parts: [{outputs: c}, {inputs: a, outputs: y}]", "overlap.* MatMul_b, Tanh_c again"),
        ("parts: [{outputs: c}, {inputs: Tanh_c, outputs: y}]", "has no tensor 'Tanh_c'"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_plan_is_explained_and_leaves_nothing(block, plan, message):
    with pytest.raises(PareflowError, match=message):
        split(block, plan)
    assert sorted(file.name for file in block.iterdir()) == ["model.onnx", "plan.yaml"]


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "nothing makes gone"), ("y", "a cycle among Add_a, Neg_y")]
)
def test_a_model_that_cannot_run_is_explained(tmp_path, name, message):
    onnx.save(model([op("Add", f"x {name}", "a"), op("Neg", "a", "y")]), tmp_path / "model.onnx")
    with pytest.raises(PareflowError, match=message):
        split(tmp_path, "cuts: [a]")


def test_a_name_that_looks_like_a_number_stays_text_and_a_tensor_comes_before_a_node(tmp_path):
    nodes = [op("Relu", "x", "007"), op("Tanh", "007", "1.10"), op("Neg", "1.10", "y")]
    nodes[2].name = "007"
    onnx.save(model(nodes), tmp_path / "model.onnx")
    split(tmp_path, "cuts: [007, 1.10]")
    assert made_by_part(tmp_path) == ["007", "1.10", "y"]


def write_profiles(folder, profiles):
    (folder / "glow").mkdir(exist_ok=True)
    for name, listed in profiles.items():
        entries = "".join(f"- NodeOutputName: '{each}'\n  Min: 0\n" for each in listed.split())
        header = "---\nGlowToolsVersion: 2020-10-02\n...\n---\nGraphPreLowerHash: 0x1\n...\n---\n"
        (folder / f"glow/{name}.yaml").write_text(f"{header}{entries}...\n")


def test_glow_profiles(block):
    first, second = "MatMul_b__2:0 x:0 Relu_a:0 zero__1:0", "MatMul_y:0 MatMul_b__2:0 Add_d__1:0"
    write_profiles(block, {"p9": first, "p10": second})
    (note,) = split(block, "glow: glow").notes
    assert note.startswith("MatMul_b is listed in p9.yaml and in p10.yaml")
    assert made_by_part(block) == ["a b c", "d y"]  # Tanh is not listed
    write_profiles(block, {"p9": second, "p10": "Relu_a:0"})
    with pytest.raises(PareflowError, match="out of order: MatMul_b, in part 1, needs Relu_a"):
        split(block, "glow: glow")
    write_profiles(block, {"p10": "conv0:0"})
    with pytest.raises(PareflowError, match=r"p10\.yaml lists no node of"):
        split(block, "glow: glow")


@pytest.mark.parametrize("ratio", [0, 0.5])
def test_module_paths_serve_every_variant(tmp_path, ratio):
    export_onnx(networks.prune(networks.load("residual"), ratio), tmp_path / "model.onnx")
    manifest = split(tmp_path, "cuts: [stem, inner.0]")
    operators = [[node.op_type for node in part.graph.node] for part in parts_in(tmp_path)]
    assert operators[:2] == [["Conv", "LeakyRelu"], ["Conv"]]
    assert manifest.parts[0].outputs[0] in manifest.parts[2].inputs


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9)), min_size=2, max_size=8), st.data()
)
def test_balanced_parts_are_nearly_as_even_as_can_be(steps, data):
    costs, crossing = zip(*steps, strict=True)
    count = data.draw(st.integers(2, len(costs)))

    def heaviest(ends):
        bounds = [0, *(end + 1 for end in ends), len(costs)]
        return max(sum(costs[a:b]) for a, b in itertools.pairwise(bounds))

    ends, choices = balanced_ends(costs, crossing[:-1], count), range(len(costs) - 1)
    assert tuple(ends) in (every := list(itertools.combinations(choices, count - 1)))
    assert heaviest(ends) <= 1.101 * min(map(heaviest, every))


def test_a_small_boundary_wins_where_it_costs_little_balance():
    crossing = [9] * 99
    crossing[52], crossing[70] = 2, 1
    assert balanced_ends([1] * 100, crossing, 2) == [52]


def test_the_macs_inside_a_function_are_its_calls(tmp_path):
    text = """
    <ir_version: 9, opset_import: ["" : 18, "local" : 1]>
    graph (float[2, 4] x, float[4, 4] w) => (float[2, 4] y) {
        a = local.Twice(x, w)
        b = Relu(a)
        y = MatMul(b, w)
    }
    <domain: "local", opset_import: ["" : 18]>
    Twice (x, w) => (y) {
        once = MatMul(x, w)
        twice = MatMul(once, w)
        y = Tanh(twice)
    }
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    assert CutSurvey(WholeModel(tmp_path / "model.onnx")).costs("macs") == [64, 0, 32]
