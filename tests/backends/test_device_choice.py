"""`auto` and `cuda` on a GPU that a library sees and cannot use, and what the host records."""

from types import SimpleNamespace

import onnxruntime
import pytest
import torch

from pareflow import devices
from pareflow.backends.onnxruntime import backend as onnx_runtime
from pareflow.errors import PareflowError
from pareflow.measure import host
from pareflow.models.torch_device import torch_device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def v100(monkeypatch):
    monkeypatch.setattr(devices, "visible_gpus", lambda: ["Tesla V100, 580.65"])
    for memory in (memories := (devices._fault, devices._warn_once)):
        memory.cache_clear()
    yield
    for memory in memories:
        memory.cache_clear()


def no_kernel(*arguments, **options):
    raise RuntimeError(NO_KERNEL)


def test_pytorch_passes_over_a_gpu_without_kernels_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert [torch_device("auto"), torch_device("auto")] == ["cpu", "cpu"]
    assert caplog.text.count(NO_KERNEL) == 1
    with pytest.raises(PareflowError, match=f"{NO_KERNEL}. `pareflow install-gpu`"):
        torch_device("cuda")


@pytest.mark.parametrize(
    ("starts", "run", "said"),
    [(True, no_kernel, NO_KERNEL), (False, None, "does not start"), (True, lambda *_: [], "")],
)
def test_onnx_runtime_takes_the_gpu_only_if_a_kernel_ran(monkeypatch, caplog, starts, run, said):
    providers = ["CUDAExecutionProvider"]
    session = SimpleNamespace(
        get_providers=lambda: providers if starts else [], disable_fallback=lambda: None, run=run
    )
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: session)
    assert onnx_runtime.onnxruntime_device("auto") == ("cpu" if said else "cuda")
    assert said in caplog.text


@pytest.mark.filterwarnings("ignore:Duplicate provider")
def test_onnx_runtimes_trial_is_a_model_that_runs(monkeypatch):
    monkeypatch.setattr(onnx_runtime, "_CUDA", "CPUExecutionProvider")
    assert onnx_runtime.onnxruntime_device("cuda") == "cuda"


def test_a_gpu_is_tried_once_and_never_for_the_cpu():
    trials = []

    def trial():
        trials.append(1)

    assert (devices.choose_device("cpu", "It", trial), trials) == ("cpu", [])
    assert {devices.choose_device(each, "It", trial) for each in ("auto", "cuda")} == {"cuda"}
    assert trials == [1]


def test_a_machine_without_a_gpu_is_not_warned(monkeypatch, caplog):
    monkeypatch.setattr(devices, "visible_gpus", list)
    assert (devices.choose_device("auto", "It", lambda: "no driver"), caplog.text) == ("cpu", "")


@pytest.mark.parametrize(
    ("failing", "broken", "processes"),
    [("nothing", ["tensorrt_rtx"], 1), ("import tensorrt", ["tensorrt", "tensorrt_rtx"], 3)],
)
def test_the_host_tries_only_installed_libraries(monkeypatch, failing, broken, processes):
    started = []
    monkeypatch.setattr(host, "find_spec", lambda package: package != "tensorrt_rtx")
    monkeypatch.setattr(host, "_fails", lambda code: started.append(code) or failing in code)
    assert (host._broken(), len(started)) == (broken, processes)
