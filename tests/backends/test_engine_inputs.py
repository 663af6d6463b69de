"""What an engine accepts, batches of any size, and trtexec's flags and files. None needs a GPU."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import engine_cases
import numpy as np
import pytest
from hypothesis import given, settings, strategies

from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.signature import Input, Profile, Signature, profiles_for
from pareflow.backends.tensorrt.spec import BuildSpec
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.backends.tensorrt.trtexec import Trtexec, read_benchmark, version_in
from pareflow.errors import PareflowError

INPUTS = [Input("x:0", "float32", [1, 3], True), Input("gain", "float32", [2], False)]
SIGNATURE = Signature(INPUTS, ["y"], profiles_for([8, 1]), ["x:0"])
GAIN = np.ones(2, np.float32)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(strategies.integers(1, 40), strategies.integers(1, 9), strategies.booleans())
def test_a_batch_of_any_size_runs_in_pieces_that_the_engine_takes(batch, size, fixed):
    profiles = [Profile(size, size)] if fixed else profiles_for([1, size])
    signature, rows = Signature(INPUTS, ["y"], profiles, []), np.arange(3 * batch, dtype="f")

    def run(arrays, count):
        assert signature.batch_of(arrays) == count
        assert signature.profile_for(count) is not None
        return [2 * arrays[0]]

    (doubled,) = signature.in_pieces([rows.reshape(batch, 3), GAIN], batch, run)
    assert doubled.ravel().tolist() == (2 * rows).tolist()


def test_an_output_for_the_whole_batch_is_not_pieced_together():
    with pytest.raises(PareflowError, match="'y' has no row per item"):
        SIGNATURE.in_pieces([np.ones((9, 3), "f"), GAIN], 9, lambda arrays, _: [arrays[0].sum(0)])


@pytest.mark.parametrize(
    ("given_", "message"),
    [
        (np.ones((2, 3), "f"), r"takes 2 array\(s\) \(x:0, gain\), and got 1"),
        ([np.ones((2, 3)), GAIN], "array of float32, not float64"),
        ([[[1.0, 2.0, 3.0]], GAIN], "not list"),
        ([np.ones(3, "f"), GAIN], r"takes the shape \[batch, 3\], not \[3\]"),
        ([np.ones((0, 3), "f"), GAIN], r"not \[0, 3\]"),
        ([np.ones((2, 3), "f"), GAIN[:1]], r"'gain' takes the shape \[2\], not \[1\]"),
        ({"x:0": np.ones((2, 3), "f"), "gian": GAIN}, "Did you mean 'gain'"),
    ],
)
def test_shapes_and_types_are_checked(given_, message):
    with pytest.raises(PareflowError, match=message):
        SIGNATURE.batch_of(SIGNATURE.arranged(given_))


def on_gpu(shape, strides=None):
    interface = {"shape": shape, "typestr": "<f4", "data": (1000, False), "strides": strides}
    return SimpleNamespace(__cuda_array_interface__=interface)


def test_rows_of_an_array_on_the_gpu_are_found_by_address():
    array, gain = SIGNATURE.arranged([on_gpu((5, 3), (12, 4)), GAIN])
    assert SIGNATURE.batch_of([array, gain]) == 5
    assert (array[2:4].shape, array[2:4].addresses) == ((2, 3), [1024])
    assert array[np.array([4, 0, 4])].addresses == [1048, 1000, 1048]
    with pytest.raises(PareflowError, match="must be contiguous"):
        SIGNATURE.arranged([on_gpu((5, 3), (4, 20)), GAIN])


def test_inputs_may_be_named_in_any_order():
    assert SIGNATURE.batch_of(SIGNATURE.arranged({"gain": GAIN, "x:0": np.ones((5, 3), "f")})) == 5


@pytest.mark.parametrize(
    ("banner", "version"),
    [("[TensorRT v100001] # trtexec", (10, 0, 1)), ("[TensorRT v110100] [b106]", (11, 1, 0))],
)
def test_trtexec_gets_the_flags_of_its_version(banner, version):
    assert version_in(f"&&&& RUNNING TensorRT.trtexec {banner}", Path()) == version
    config = BuildConfig(use_sparsity=True, workspace_mib=1024)
    trtexec, spec = Trtexec(Path(), version), BuildSpec(Path("/a b;.onnx"), SIGNATURE, config)
    build = trtexec.build_flags(spec, Path("e"), Path("t"))
    assert {"--onnx=/a b;.onnx", "--sparsity=enable", "--memPoolSize=workspace:1024"} <= {*build}
    shapes = ["--minShapes='x:0':2x3", "--optShapes='x:0':8x3", "--maxShapes='x:0':8x3"]
    assert build[-4:] == ["--profile=1", *shapes]
    timing = trtexec.benchmark_flags(spec, Path("e"), profile=1)
    assert {"--useProfile=1", "--loadInputs='x:0':0.bin,'gain':1.bin"} <= {*timing}
    is_10 = version[0] == 10
    assert ("--stronglyTyped" in build) == ("--useCudaGraph" in timing) == is_10
    assert ("--includeDataTransfers" in timing) != is_10


def test_trtexec_8_gets_precisions_as_flags_and_one_profile(tmp_path):
    trtexec = Trtexec(Path(), version_in("[TensorRT v8502]", Path()))
    graph = BuildGraph(engine_cases.two_way(tmp_path / "m.onnx"), "fp16", [], None)
    toolchain = Toolchain(BuildConfig(optimization_level=0), None, trtexec)
    spec = toolchain.specify(graph, SIGNATURE, tmp_path / "parsed.onnx")
    assert (trtexec.version, spec.signature.profiles) == ("8.5.2", [(1, 8)])
    assert spec.as_input(np.arange(2)).dtype == np.int32
    assert [spec.failed_node(Mock(node=lambda n=n: n))[1] for n in (1, -1)] == ["ArgMax", ""]
    flags = trtexec.build_flags(replace(spec, in_float32=("wide",)), Path("e"), Path("t"))
    assert {"--fp16", "--layerPrecisions=wide:fp32", "--minShapes='x:0':1x3"} <= {*flags}
    flags += trtexec.benchmark_flags(spec, Path("e"), profile=0)
    assert not re.search("stronglyTyped|rofile|skipInference|OptimizationLevel", " ".join(flags))


def test_an_older_trtexec_or_another_program_is_refused():
    with pytest.raises(PareflowError, match=r"8\.5 or later"):
        version_in("[TensorRT v8401]", Path("trtexec"))
    with pytest.raises(PareflowError, match="does not name a TensorRT version"):
        Trtexec.at(Path("true"))


def test_trtexecs_figures_and_outputs_are_read_back(tmp_path):
    runs = [f'{{ "computeMs" : {ms}, "latencyMs" : {ms + 1} }}' for ms in (1.5, 9, 2)]
    (tmp_path / "times.json").write_text(f"[\n  {', '.join(runs)}]\n")
    output = '[\n  { "name" : "inf"\n  , "values" : [ 1e-05, -nan, inf ]\n  }\n]'
    (tmp_path / "outputs.json").write_text(output)
    outputs, *medians = read_benchmark(tmp_path)
    np.testing.assert_array_equal(outputs["inf"], [1e-5, np.nan, np.nan])
    assert medians == [2, 3]
