"""Ranges, the cache's format, and `Calibration`."""

import json
import re
import struct
import tracemalloc

import numpy as np
import onnx
import photographs
import pytest
from onnx_models import Builder, resnet

from pareflow import Calibration
from pareflow.errors import PareflowError
from pareflow.images.dataset import Mapped
from pareflow.images.preprocessing import Preprocessing
from pareflow.quantize.cache import Cache
from pareflow.quantize.calibration import calibrate
from pareflow.quantize.config import CalibrationConfig
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.histogram import Histogram, Sample

SHAPE = 3, 16, 16


def noise(seed):
    return np.random.default_rng(seed).normal(size=SHAPE).astype(np.float32)


@pytest.fixture
def model(tmp_path):
    b = Builder()
    return b.save(tmp_path / "model.onnx", b.head(resnet(b)))


@pytest.fixture
def cache(tmp_path, model):
    Calibration(range(4), noise, SHAPE, tmp_path / "c.cache", method="minmax").calibrate(model)
    return tmp_path / "c.cache"


def histogram_of(*batches):
    histogram = Histogram()
    for batch in batches:
        histogram.add(Sample.of(np.asarray(batch, np.float32), 2**16, np.random.default_rng(0)))
    return histogram


def squared_error(values, low, high):
    step = (high - low) / 255
    return np.mean((np.round(values.clip(low, high) / step) * step - values) ** 2)


def test_each_method_finds_its_range():
    values = np.random.default_rng(0).laplace(size=600_000)
    values[:2] = -30, 40
    histogram = histogram_of(*np.split(values, 10))
    assert histogram.range("minmax", 0) == (-30, 40)
    limit = np.percentile(np.abs(values), 99.9)
    assert histogram.range("percentile", 99.9) == pytest.approx((-limit, limit), rel=0.01)
    best = min(squared_error(values, -a, b) for a in range(6, 31, 2) for b in range(6, 41, 2))
    assert squared_error(values, *histogram.range("mse", 0)) < 1.02 * best
    assert 7 < histogram.range("entropy", 0).high < 16


@pytest.mark.parametrize("method", ["percentile", "entropy", "mse"])
def test_even_values_are_not_clipped_and_zeros_do_not_count(method):
    even = np.linspace(0, 6, 50_000)
    assert histogram_of(even).range(method, 99.999) == pytest.approx((0, 6), abs=0.05)
    assert histogram_of(np.zeros(9)).range(method, 99.999) == (0, 0)
    assert histogram_of(np.zeros(50_000), [0, 5]).range(method, 99).high == pytest.approx(5)


def test_a_sample_of_a_large_tensor_meets_every_channel():
    values = np.zeros((100_000, 4))
    values[:, 2] = 1
    assert histogram_of(values, [9, -np.inf]).range("percentile", 80).high == pytest.approx(1, 0.01)


def test_the_ranges_do_not_depend_on_the_threads_and_a_reshaped_tensor_has_its_sources(tmp_path):
    b = Builder()
    x = b.op("Resize", b.conv(b.images, 8), ("",), b.constant([1, 1, 8, 8]))  # enough to sample
    flat = b.op("Flatten", x)
    source, images = FloatModel.load(b.save(tmp_path / "m.onnx", flat)), Mapped(noise, range(9))
    one, several = (calibrate(source, images, CalibrationConfig(), n) for n in (1, 3))
    assert one == several
    assert one.ranges[flat[0]] == one.ranges[x[0]]


def test_memory_does_not_grow_with_the_photographs(tmp_path, model):
    def peak(count):
        tracemalloc.start()
        Calibration(range(count), noise, SHAPE, tmp_path / f"{count}.cache").calibrate(model)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert 1.1 * peak(50) > peak(250)


def test_the_cache_is_tensorrts_text_and_the_rest_lies_beside_it(cache):
    header, first, *rest = cache.read_text().splitlines()
    low, high = (f(np.stack([noise(seed) for seed in range(4)])) for f in (np.min, np.max))
    assert header == "TRT-8601-EntropyCalibration2"
    assert first == "pixels: " + struct.pack(">f", float(max(-low, high)) / 127).hex()
    assert all(re.fullmatch(r"\w+: \d+: [0-9a-f]{8}", line) for line in rest)
    beside = json.loads(cache.with_name("c.cache.json").read_text())
    assert (beside["version"], beside["method"], beside["photographs"]) == (1, "minmax", 4)
    assert len(beside["model_sha256"]) == 64
    assert Cache.read(cache).ranges["pixels"] == (low, high)


def test_a_cache_is_reused_until_its_photographs_or_method_change(cache, model):
    def ranges(files, **options):
        return Calibration(files, noise, (8, *SHAPE), cache, **options).calibrate(model).ranges

    written, first = cache.stat().st_mtime_ns, Cache.read(cache).ranges
    assert ranges(range(4), method="minmax") == ranges([]) == first
    assert cache.stat().st_mtime_ns == written
    assert ranges([], tensorrt_version=101300) == first
    assert cache.read_text().startswith("TRT-101300-")
    assert first != ranges([7], method="minmax") != ranges([7], method="percentile", percentile=90)


def test_photograph_files_are_read_with_a_preprocessing(tmp_path, model):
    files = [str(photographs.write(tmp_path / "white.png", "white"))]
    small = Preprocessing(16, (16, 16), mean=(0,), std=(1,))
    cache = Calibration(files, small, SHAPE, tmp_path / "new/c.cache").calibrate(model)
    assert cache.ranges["pixels"] == pytest.approx((0, 0.95), abs=0.05)
    assert Cache.read(tmp_path / "new/c.cache").preprocessing == small


def as_tensorrt_wrote_it(cache):
    cache.with_name("c.cache.json").unlink()
    with cache.open("a") as file:
        file.write("(Unnamed Layer* 8) [Constant]_output: 39137939\nONNXTRT_Broadcast_3: 0\n")


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), (" \r\n", "utf-8-sig")])
def test_a_cache_from_tensorrt_is_read_and_left_alone(cache, model, newline, encoding):
    high = Cache.read(cache).ranges["pixels"].magnitude
    as_tensorrt_wrote_it(cache)
    cache.write_bytes(content := cache.read_text().replace("\n", newline).encode(encoding))
    read = Calibration([], None, SHAPE, cache).calibrate(model)
    assert read.ranges["pixels"] == pytest.approx((-high, high))
    # It may be of other weights, so with files it is not used.
    fresh = Calibration([5], noise, SHAPE, cache, method="minmax").calibrate(model)
    assert fresh.ranges["pixels"] == (noise(5).min(), noise(5).max())
    assert cache.read_bytes() == content


def test_an_edit_to_the_text_holds(cache):
    cache.write_text(re.sub("pixels: .*", "pixels: 3f800000", cache.read_text()))
    assert Cache.read(cache).ranges["pixels"] == (-127, 127)


def test_a_cache_saved_over_ours_does_not_inherit_its_origin(cache):
    assert Cache.read(cache).origin
    cache.write_text(re.sub("(?m): [0-9a-f]{8}$", ": 3c008912", cache.read_text()))
    assert Cache.read(cache).origin is None


def test_the_same_graph_with_other_weights_is_refused_by_the_tensors_that_differ(cache, model):
    other = onnx.load(model)
    other.doc_string = "Saved again"
    onnx.save(other, model)
    Calibration([], None, SHAPE, cache).calibrate(model)
    (weight,) = (tensor for tensor in other.graph.initializer if tensor.name == "shortcut.weight")
    weight.raw_data = bytes(len(weight.raw_data))
    onnx.save(other, model)
    before = cache.read_bytes()
    with pytest.raises(PareflowError, match="other weights or operators: Conv: 10, Add: 11, "):
        Calibration([1], noise, SHAPE, cache).calibrate(model)
    assert cache.read_bytes() == before


def test_tensorrts_cache_of_another_model_is_refused_by_name(cache, model):
    as_tensorrt_wrote_it(cache)
    cache.write_text(cache.read_text().replace("pixels", "data"))
    with pytest.raises(PareflowError, match=r"not in the model: data; not in the cache: pixels\."):
        Calibration([], None, SHAPE, cache).calibrate(model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "does not begin with a line such as TRT-"),
        (b"\xff\xfeT\0", "not UTF-8"),
        (b"TRT-1-A\n\npixels: 3c00", "line 3, is not of the form"),
        (b"TRT-1-A\npixels: 0.0078", "line 2, is not of the form"),
        (b"TRT-1-A\npixels: 7fc00000", "7fc00000, for 'pixels', is not a scale"),
    ],
)
def test_a_damaged_cache_is_explained(tmp_path, content, message):
    (tmp_path / "c").write_bytes(content)
    with pytest.raises(PareflowError, match=message):
        Cache.read(tmp_path / "c")


@pytest.mark.parametrize(
    ("files", "preprocessor", "shape", "message"),
    [
        ([], noise, SHAPE, "no file to calibrate on"),
        ("photos/", noise, SHAPE, "a list of files"),
        ([1], None, SHAPE, "give a preprocessor"),
        ([1], noise, (3, 8, 8), r"gives \[3, 16, 16\] for 1, and the shape is \[3, 8, 8\]"),
        ([1], lambda _: np.ones((3, 8, 8)), (3, 8, 8), "has the shape .'free', 3, 16, 16."),
        ([1], lambda _: np.full(SHAPE, np.nan), SHAPE, "NaN or infinity for 1"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, model, files, preprocessor, shape, message):
    with pytest.raises(PareflowError, match=message):
        Calibration(files, preprocessor, shape, tmp_path / "c").calibrate(model)
    assert not (tmp_path / "c").exists()
