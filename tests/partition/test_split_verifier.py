"""The verifier can fail, and says why a right split differs."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from awkward_models import model, op, write_case
from onnx import numpy_helper
from test_split import split

from pareflow.graph.difference import difference
from pareflow.partition.config import Tolerances
from pareflow.partition.integrity import MismatchError
from pareflow.partition.verify import Verifier
from pareflow.partition.whole import WholeModel


def verify_after(folder, name, tamper, part=2):
    """`tamper` edits that part's graph, and may return changes to its entry in the manifest."""
    case = write_case(name, folder)
    manifest, file = split(folder, {"cuts": case.cuts}), folder / f"out/part_{part}.onnx"
    changed = onnx.load(file)
    manifest.parts[part - 1] = replace(manifest.parts[part - 1], **(tamper(changed.graph) or {}))
    onnx.save(changed, file)
    whole = WholeModel(folder / "model.onnx", folder / "inputs.npz")
    expected = whole.observe([name for part in manifest.parts for name in part.outputs])
    return Verifier(whole, folder / "out", manifest.parts, Tolerances()).verify(expected)


def editing_a_weight(edit):
    def tamper(graph):
        (tensor, *_) = graph.initializer
        tensor.CopyFrom(numpy_helper.from_array(edit(numpy_helper.to_array(tensor)), tensor.name))

    return tamper


def test_untouched_parts_pass(tmp_path):
    assert verify_after(tmp_path, "plain_chain", editing_a_weight(np.copy)).status == "exact"


@pytest.mark.parametrize(
    "edit", [lambda w: w * np.float32(1.000001), lambda w: w * np.float32("nan")]
)
def test_a_corrupt_weight_is_traced_to_the_first_tensor_that_it_changes(tmp_path, edit):
    with pytest.raises(MismatchError, match=r"first tensor to diverge is 'a', in part_1\.onnx"):
        verify_after(tmp_path, "plain_chain", editing_a_weight(edit), part=1)


def test_a_weight_that_the_inputs_never_reach_is_checked_too(tmp_path):
    with pytest.raises(MismatchError, match=r"Weight 'w' differs in part_2\.onnx"):
        verify_after(tmp_path, "if_captures_initializer", editing_a_weight(np.negative))


@pytest.mark.parametrize("from_manifest", [False, True])
def test_a_dropped_tensor(tmp_path, from_manifest):
    def drop(graph):
        graph.output.pop()
        return {"outputs": ["b"]} if from_manifest else None

    with pytest.raises(MismatchError, match=r"needs a, which nothing gives|does not put out a"):
        verify_after(tmp_path, "residual_crosses_cut", drop, part=1)


def test_two_swapped_tensors(tmp_path):
    def swap(graph):
        for node in graph.node:
            node.input[:] = [{"a": "b", "b": "a"}.get(name, name) for name in node.input]

    with pytest.raises(MismatchError, match="first tensor to diverge is 'c', in part_2"):
        verify_after(tmp_path, "residual_crosses_cut", swap)


@pytest.mark.parametrize("name", ["unseeded_random", "float16_boundary", "nan_and_inf_outputs"])
def test_randomness_rounding_and_nan_excuse_no_wrong_operator(tmp_path, name):
    def change(graph):
        graph.node[-1].op_type = {"Add": "Sub"}.get(graph.node[-1].op_type, "Cos")

    with pytest.raises(MismatchError, match="first tensor to diverge is 'y'"):
        verify_after(tmp_path, name, change)


def test_a_change_within_float16s_tolerance_is_still_found(tmp_path):
    def change(graph):
        graph.node[0].name = "another"

    with pytest.raises(MismatchError, match=r"The node that makes y differs in part_2\.onnx"):
        verify_after(tmp_path, "float16_boundary", change)


def test_a_part_that_the_checker_refuses(tmp_path):
    with pytest.raises(MismatchError, match="fails the ONNX checker"):
        verify_after(
            tmp_path, "plain_chain", lambda g: g.input[0].type.tensor_type.ClearField("shape")
        )


def test_nothing_but_nan_proves_nothing(tmp_path):
    onnx.save(model([op("Log", "x", "a"), op("Neg", "a", "y")]), tmp_path / "model.onnx")
    assert split(tmp_path, "cuts: [a]").verification.status == "exact"
    np.savez(tmp_path / "inputs.npz", x=-np.ones((2, 4)))
    with pytest.raises(MismatchError, match="NaN throughout"):
        split(tmp_path, "cuts: [a]")


def test_differences_are_counted_in_any_kind_of_value():
    expected = [np.array([1, np.nan, np.inf, 4]), {"cat": 0.5}]
    gap = difference(expected, [np.array([1 + 1e-7, np.nan, np.inf, 4.5]), {"cat": 0.6}], 1e-6)
    assert (gap.identical, gap.largest, gap.above_atol, gap.nans) == (False, 0.5, 2, 1)
    for actual in ([1, 2, np.inf, 4], [1, np.nan, -np.inf, 4], [1, np.nan, np.inf]):
        assert difference(expected[0], np.array(actual), 1e-6).largest == np.inf
    assert not difference(np.array([2**60]), np.array([2**60 + 1]), 0).identical


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("conv_batchnorm_fusion", "breaks a fusion"),
        ("legacy_batchnorm_spatial0", "had spatial=0"),
        ("qdq_pair", "Reduced precision"),
        ("float16_boundary", "Reduced precision"),
        ("unseeded_random", "random operators (RandomNormalLike)"),
        ("nan_and_inf_outputs", "holds NaN"),
    ],
)
def test_the_cause_of_a_difference_is_named(tmp_path, name, note):
    manifest = split(tmp_path, {"cuts": write_case(name, tmp_path).cuts})
    assert note in " ".join(manifest.notes + manifest.verification.notes)
